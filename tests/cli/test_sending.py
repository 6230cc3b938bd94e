"""`send`, `watch` and `retry`."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

from tests.cli.terminal import terminal
from tests.support.models import calls, first

HOSTILE = "a\x1b]0;title\x07b\x9b31mc\x08\u202ed"


def test_a_pipe_gets_exactly_the_answer(cli):
    assert cli("send", "echo", f"héllo {HOSTILE}").stdout == f"you said héllo {HOSTILE}\n"


def test_a_pipe_never_gets_withdrawn_text(cli):
    assert cli("send", "stumbling", "piped").stdout == "the real answer\n"


def test_a_terminal_is_told_of_withdrawn_text(served):
    with terminal(served, "send", "stumbling", "live", "--quiet") as screen:
        assert screen.read() == "false start\n(that text is withdrawn; starting again)\nthe real answer\n"


def test_a_terminal_streams_and_ctrl_c_leaves_the_run_going(served, cli):
    with terminal(served, "send", "stalling", "slow", "--id", "slow") as screen:
        assert screen.read(until="one ") == "one "
        screen.process.send_signal(signal.SIGINT)
        assert screen.read() == "one \nthe run goes on:\n  runlane watch slow\n  runlane cancel slow\n"
        assert screen.process.wait() == 130
    served.open("slow")
    assert cli("watch", "slow").stdout == "one two\n"


def test_no_control_character_reaches_a_terminal(served):
    run = served.client.send("echo", HOSTILE)
    failed = served.client.send("work", {"name": HOSTILE, "fails": 1})
    assert (run.final().type, failed.final().type) == ("completed", "failed")
    for command in (["watch", run.id], ["watch", failed.id], ["show", run.id], ["show", run.id, "--json"]):
        with terminal(served, *command) as screen:
            shown = screen.read()
        assert "\\u001b]0;title" in shown
        assert not set(shown) & set("\x1b\x07\x9b\x08\u202e")
    assert json.loads(shown)["input"] == HOSTILE


def test_a_closed_pipe_ends_it_quietly(served):
    command = [sys.executable, "-m", "runlane", "send", "stalling", "closed", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=served.environment(), **pipes) as process:
        assert json.loads(process.stdout.readline())["type"] == "started"
        process.stdout.close()
        served.open("closed")
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_json_goes_in_and_comes_out(cli):
    assert json.loads(cli("send", "work", "-j", '{"name": "typed"}').stdout) == {"done": "typed"}
    lines = cli("send", "echo", "-", "--json", "--metadata", '{"n": 1}', input="from stdin").stdout
    events = [json.loads(line) for line in lines.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[-1]["output"], events[-1]["metadata"]) == ("you said from stdin", {"n": 1})


def test_a_turn_with_a_file_belongs_to_its_user(served, cli, tmp_path):
    (path := tmp_path / "note.txt").write_text("buy milk")
    assert "note.txt" in cli("send", "echo", "read", "-c", "chat", "-u", "ada", "-f", path).stdout
    assert len(served.client.conversation("chat", user_id="ada").messages()) == 2
    assert cli("send", "echo", "hi", "-c", "chat", "-u", "bob", status=1).stdout == ""


def test_the_exit_status_says_how_the_run_ended(cli):
    failed = cli("send", "work", "-j", '{"name": "flaky", "fails": 1}', "--id", "flaky", status=3)
    assert (failed.stdout, failed.stderr) == ("", "run flaky failed: agent_error: flaky went wrong\n")
    assert json.loads(cli("retry", "flaky").stdout) == {"done": "flaky"}
    run_id = cli("send", "stalling", "never", "--detach").stdout.strip()
    assert cli("cancel", run_id).stdout == f"{run_id} is cancelled\n"
    assert cli("watch", run_id, status=4).stdout == ""


def test_the_command_shown_for_an_approval_works(served, cli):
    run = served.client.send("clerk", calls(("refund", {"amount": 5})), id="-odd")
    first(run, "waiting")
    with terminal(served, "watch", "--", run.id) as screen:
        shown = screen.read(until="--deny")
        assert 'refund {"amount":5} waits for approval' in shown
        cli(*shlex.split(next(line for line in shown.splitlines() if "runlane approve" in line))[1:])
        assert screen.read().endswith("\nrefunded 5\n")


def test_a_slip_in_the_agents_name_is_pointed_out_at_once(cli):
    assert "did you mean 'echo'?" in cli("send", "ecko", "hi", "--detach").stderr


def test_having_no_worker_is_pointed_out_at_once(deploy):
    assert "no worker is running" in deploy().cli("send", "echo", "hi", "--detach").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-j", "{oops"], 1, "not valid JSON"),
        (["hi", "--settings", "[1]"], 2, "'--settings': it must be a JSON object"),
        (["hi", "--user", "a b"], 1, "user_id"),
        (["hi", "--not-before", "soon"], 1, "not_before"),
        (["hi", "--timeout", "nan"], 1, "Error"),
        (["hi", "--file", "no-such-file"], 2, "does not exist"),
        (["caf\udce9"], 1, "not UTF-8"),
    ],
)
def test_a_mistake_is_named(cli, arguments, status, message):
    assert message in cli("send", "echo", *arguments, status=status).stderr
