import copy

import pytest

from tests.chaos.checker import violations
from tests.chaos.storm import run_storm

pytestmark = [pytest.mark.real_redis, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def evidence():
    return run_storm(seed=1, conversations=40, turns=10, seconds=12)


def test_the_promises_hold(evidence):
    assert violations(evidence) == {}
    assert evidence.count("started") > len(evidence.turns)


def test_the_checker_catches_workers_that_forget_their_journal():
    assert 3 in violations(
        run_storm(seed=1, conversations=60, turns=8, seconds=4, planted="forget-the-journal")
    )


TURN = "chat-1-turn-2"
TAMPERING = {
    1: lambda evidence: evidence.results.append(evidence.logs[TURN][-1]),
    2: lambda evidence: evidence.heard[TURN].pop(1),
    3: lambda evidence: evidence.executions.append([TURN, "whoami", "99"]),
    4: lambda evidence: next(each for each in evidence.logs[TURN] if "data" in each)["data"].reverse(),
    5: lambda evidence: evidence.histories["chat-1"].pop(),
    6: lambda evidence: evidence.logs[TURN][-1].update(user_id="another"),
}


@pytest.mark.parametrize("promise", TAMPERING)
def test_each_check_can_fail(evidence, promise):
    TAMPERING[promise](tampered := copy.deepcopy(evidence))
    assert promise in violations(tampered)
