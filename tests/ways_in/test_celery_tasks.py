"""A stock Celery client sends tasks and gets their results."""

import json
from base64 import b64encode

import pytest

from tests.support.models import first
from tests.support.probes import until
from tests.ways_in.helpers import result_of, stock_celery

HI = {"agent": "support", "input": "hi"}
REVOKED = "TaskRevokedError: cancelled"


@pytest.fixture(scope="module")
def stock(served):
    with stock_celery(served) as evaluate:
        until(lambda: evaluate("app.control.ping(limit=1)"))
        yield evaluate


def test_the_task_id_is_the_run_id_and_get_gives_the_output(served, stock):
    task_id, output, state = stock(f"[(r := send({HI})).id, outcome(r), r.state]")
    assert (output, state, result_of(served, task_id)) == ("you said hi", "SUCCESS", "you said hi")
    assert stock(f"outcome(app.send_task('runlane.run', kwargs={{'request': {HI}}}))") == "you said hi"


def test_a_failure_is_raised_with_its_code(stock):
    assert (
        stock("outcome(send({'agent': 'broken', 'input': 'no'}))")
        == "RuntimeError: agent_error: ValueError: no"
    )


def test_duplicates_share_one_run_and_each_gets_the_result(served, stock):
    request = {"agent": "noting", "input": "twice", "id": "twice"}
    assert stock(f"[outcome(r) for r in [send({request}), send({request})]]") == ["twice"] * 2
    assert stock(f"outcome(send({request}))") == "twice"
    assert "id_conflict" in stock(f"outcome(send({request | {'input': 'other'}}))")
    assert served.notes("twice") == ["twice"]


def test_another_request_under_the_same_task_id_leaves_the_first_result(served, stock):
    assert stock(f"outcome(send({HI}, task_id='reused'))") == "you said hi"
    before = served.client.status().dead_letters
    stock(f"send({HI | {'input': 'other'}}, task_id='reused').id")
    until(lambda: served.client.status().dead_letters > before)
    assert json.loads(served.redis.get("celery-task-meta-reused"))["result"] == "you said hi"


def test_wrapped_types_reach_the_agent(stock):
    fields = (
        "payer=uuid.UUID(int=7), amount=decimal.Decimal('0.10'), "
        "at=datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC)"
    )
    assert stock(f"outcome(send(dict(agent='paying', input=dict({fields}))))") == {
        "payer": "00000000-0000-0000-0000-000000000007",
        "amount": "0.10",
        "at": "2030-01-02T00:00:00Z",
    }


@pytest.mark.parametrize("delay", ["countdown=3600", "eta=datetime.datetime(2100, 1, 1)"])
def test_a_delayed_task_waits_in_the_store_and_can_be_revoked(served, stock, delay):
    run = served.client.get(stock(f"(r := send({HI}, {delay})).id"), wait_seconds=30)
    assert first(run, "waiting").reason == "not_before"
    assert stock("[r.revoke(), outcome(r), r.state]") == [None, REVOKED, "REVOKED"]


def test_countdown_expires_and_time_limit(stock):
    assert stock(f"outcome(send({HI}, countdown=0.1, expires=60))") == "you said hi"
    assert "expired" in stock(f"outcome(send({HI}, countdown=3600, expires=0.1))")
    assert "timeout" in stock("outcome(send({'agent': 'stalling', 'input': 'slow'}, soft_time_limit=0.1))")


def test_every_priority_is_served(served, stock):
    sent = stock(f"[[r.id, outcome(r)] for r in [send({HI}, priority=n) for n in range(10)]]")
    assert {output for _, output in sent} == {"you said hi"}
    assert [served.client.get(id).info().priority for id, _ in sent] == ["normal"] * 6 + ["low"] * 4


def test_a_revoke_that_overtakes_its_task(served, stock):
    stock("app.control.revoke('early')")
    until(lambda: "revoked:early" in served.stored_keys())
    assert stock("outcome(send({'agent': 'noting', 'input': 'early'}, task_id='early'))") == REVOKED
    assert served.notes("early") == []


@pytest.mark.parametrize("how", ["r.revoke()", "r.revoke(terminate=True)", "app.control.terminate(r.id)"])
def test_revoking_a_running_task_that_has_an_id_of_its_own(served, stock, how):
    request = {"agent": "stalling", "input": how, "id": f"own-{len(how)}"}
    stock(f"(r := send({request})).id")
    served.wait_for_note(f"at {how}")
    assert stock(f"[{how}, outcome(r)][1]") == REVOKED


def test_commands(served, stock):
    run = served.client.send("stalling", "commanded")
    cancel = {"op": "cancel", "run_id": run.id}
    assert "cannot have a countdown" in stock(f"outcome(send({cancel}, countdown=5))")
    assert stock(f"outcome(send({cancel}))") is None
    assert run.info().state == "cancelled"
    assert "not_found" in stock("outcome(send({'op': 'cancel', 'run_id': 'none'}))")


def test_a_group_works(stock):
    assert stock(f"outcome(celery.group(task({HI}), task({HI})).apply_async())") == ["you said hi"] * 2


@pytest.mark.parametrize(
    ("sending", "reason"),
    [
        ("send(HI, link=task(HI))", "link is not supported"),
        ("send(HI, link_error=task(HI))", "link_error is not supported"),
        ("celery.chain(task(HI), task(HI), task(HI)).apply_async()", "a chain is not supported"),
        ("celery.chord([task(HI), task(HI)], task(HI)).apply_async()", "a chord is not supported"),
        ("task(HI).set(serializer='pickle').apply_async()", "uncompressed JSON"),
        ("send(HI, compression='gzip')", "uncompressed JSON"),
        ("app.send_task('shop.other', args=[HI])", "the only task is 'runlane.run'"),
        ("app.send_task('runlane.run', args=['support', 'hi'])", "takes one argument"),
        ("send({**HI, 'user': 1})", "did you mean 'user_id'"),
        ("send({**HI, 'input': b'\\xff'})", "`__type__`"),
    ],
)
def test_what_is_not_supported_is_refused_to_the_sender(stock, sending, reason):
    assert reason in stock(f"outcome({sending.replace('HI', repr(HI))})")


def _envelope(body=([HI], {}, None), headers=None, **fields):
    headers = {"task": "runlane.run", **(headers or {})}
    encoded = b64encode(json.dumps(body).encode()).decode()
    return {
        "body": encoded,
        "content-type": "application/json",
        "headers": headers,
        "properties": {},
    } | fields


def test_malformed_envelopes_become_dead_letters(served):
    wrapped = [
        {"__type__": kind, "__value__": value} for kind in ("uuid", "datetime", "x", []) for value in (1, "")
    ]
    junk = [
        _envelope() | {"body": "not base64!"},
        _envelope() | {"body": None},
        _envelope() | {"headers": None},
        _envelope(properties=[]),
        _envelope(properties={"priority": "high"}),
        _envelope(body={"task": "runlane.run", "args": [HI]}),
        _envelope(body=[[HI], {}, 7]),
        _envelope(body=[[7], {}, None]),
        _envelope(headers={"id": ["list"]}),
        _envelope(headers={"eta": "soon"}),
        _envelope(headers={"timelimit": [{}, "x"]}),
        *(_envelope(body=[[HI | {"input": each}], {}, None]) for each in wrapped),
    ]
    before = served.client.status().dead_letters
    served.push(*junk, _envelope(headers={"id": "after-junk"}))
    assert result_of(served, "after-junk") == "you said hi"
    assert served.client.status().dead_letters - before == len(junk)
