"""The commands of the person on call."""

import json
import subprocess
import sys

import pytest

from runlane import Refused
from runlane.cli import main
from runlane.cli.output import clipped
from runlane.local_redis import free_port
from tests.support.models import calls, first
from tests.support.probes import until


def test_help_loads_nothing_heavy():
    code = "import sys, runlane.cli as c; c.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pydantic", "redis", "celery", "openai"} & set(loaded.split())


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_help(cli, name):
    assert cli(name, "--help").stdout.startswith(f"Usage: main {name} ")


def test_redis_being_away_is_one_line(served):
    result = served.cli("status", redis_url=f"redis://:secret@127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "RUNLANE_REDIS_URL" in result.stderr
    assert "secret" not in result.stderr


def test_status_shows_workers_and_queues(served, cli):
    run = served.client.send("nobody-serves-this", "hi")
    status = json.loads(cli("status", "--json").stdout)
    rows = [line.split() for line in cli("status").stdout.splitlines()]
    run.cancel()
    assert rows[1][0] == status["workers"][0]["id"]
    assert ["nobody-serves-this", "normal", "1"] in [row[:3] for row in rows]


def test_runs_are_filtered_and_shown_with_their_steps(served, cli):
    run = served.client.send("echo", "two\nlines", user_id="lister")
    run.result()
    assert [each["id"] for each in json.loads(cli("runs", "--user", "lister", "--json").stdout)] == [run.id]
    assert cli("runs", "-u", "lister").stdout.splitlines()[1].split()[:3] == [run.id, "echo", "completed"]
    assert cli("runs", "-u", "lister", "--state", "failed").stdout == ""
    step = cli("show", run.id).stdout.splitlines()[-1]
    assert step.split()[1:4] == ["model", "chat", "done"]
    assert step.endswith("2 in, 4 out  you said two lines")
    assert "no run 'nothing'" in cli("show", "nothing", status=1).stderr


def test_agents_are_listed_and_described(cli):
    assert "Repeats \\u001b[31myou." in cli("agents").stdout
    assert "name" in json.loads(cli("agents", "work").stdout)["input_schema"]["properties"]
    assert "did you mean 'work'" in cli("agents", "wrok", status=1).stderr


def test_waiting_calls_are_listed_approved_and_denied(served, cli):
    run = served.client.send("clerk", calls(("refund", {"amount": 1}), ("refund", {"amount": 2})))
    one = first(run, "waiting", arguments={"amount": 1})
    first(run, "waiting", arguments={"amount": 2})
    assert '{"amount":2}' in cli("approve").stdout
    assert [each["run_id"] for each in json.loads(cli("approve", "--json").stdout)] == [run.id] * 2
    assert "waits on 2 calls" in cli("approve", run.id, status=1).stderr
    cli("approve", run.id, "--reason", "too much", status=2)
    cli("approve", run.id, one.call_id)
    cli("approve", run.id, "--deny", "--reason", "too much")
    assert run.result().startswith("refunded 1 | ")
    assert "too much" in run.result()
    assert "not waiting" in cli("approve", run.id, status=1).stderr


def test_a_wrong_id_cancels_nothing(served, cli):
    run = served.client.send("stalling", "kept")
    cli("cancel", run.id, "nothing", status=1)
    assert json.loads(cli("cancel", run.id, "--json").stdout) == [{"run_id": run.id, "cancelled": True}]
    assert cli("cancel", run.id).stdout == f"{run.id} had already ended\n"


def test_a_dead_letter_is_read_corrected_and_requeued(served, cli):
    body = b'{"agent": "echo", "inptu": "caf\xe9"'
    served.push(body, b"[]")
    until(lambda: {2, len(body)} <= {each.size_bytes for each in served.client.dead_letters()})
    letters = {each["size_bytes"]: each["id"] for each in json.loads(cli("dead", "--json").stdout)}
    letter = letters[len(body)]
    assert letter in cli("dead").stdout
    assert "inptu" in cli("dead", "show", letter).stdout
    assert cli("dead", "show", letter, "--raw").stdout_bytes == body
    cli("dead", "requeue", letter, status=1)
    run_id = cli("dead", "requeue", letter, "-", input='{"agent": "echo", "input": "mended"}').stdout.strip()
    assert served.client.get(run_id).result() == "you said mended"
    cli("dead", "drop", letters[2])
    assert not {letter, letters[2]} & {each.id for each in served.client.dead_letters()}


def test_forget_takes_one_subject(served, cli):
    run = served.client.send("echo", "hi", user_id="gone", conversation_id="theirs")
    run.result()
    cli("forget", status=2)
    cli("forget", "--user", "gone")
    with pytest.raises(Refused):
        run.info()


def test_wide_characters_are_clipped_by_their_width():
    assert [clipped(text, 7) for text in ("abcdefg", "abcdefgh", "日本語です")] == [
        "abcdefg",
        "abcd...",
        "日本...",
    ]
