"""`runlane batch`."""

import json
import signal

import pytest

from tests.cli.terminal import terminal


@pytest.fixture
def jobs(tmp_path):
    def write(*inputs):
        path = tmp_path / f"{tmp_path.name}.jsonl"
        path.write_text("".join(f"{json.dumps(each)}\n" for each in inputs))
        return path

    return write


def rows(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_results_keep_the_files_order_across_pages(cli, jobs):
    result = cli("batch", "echo", jobs(*map(str, range(600))))
    assert [(row["line"], row["output"]) for row in rows(result.stdout)] == [
        (n + 1, f"you said {n}") for n in range(600)
    ]
    assert result.stderr.endswith("600 completed\n")


def test_an_interrupted_batch_resumes_without_running_anything_twice(served, cli, jobs, tmp_path):
    path, output = jobs({"name": "r1", "waits": True}, {"name": "r2"}, {"name": "r3"}), tmp_path / "out.jsonl"
    with terminal(served, "batch", "work", path, "-o", output) as screen:
        assert "running [################--------] 2/3" in screen.read(until="] 2/3")
        screen.process.send_signal(signal.SIGINT)
        assert screen.read().endswith("give the same command to resume\n")
        assert screen.process.wait() == 130
    served.open("r1")
    assert cli("batch", "work", path, "-o", output).stdout == ""
    assert [row["output"]["done"] for row in rows(output.read_text())] == ["r1", "r2", "r3"]
    assert sorted(served.notes("work r")) == ["work r1", "work r2", "work r3"]


def test_an_edited_file_runs_only_what_is_new(served, cli, jobs):
    cli("batch", "work", jobs({"name": "e1"}, {"name": "e2"}))
    path = jobs({"name": "e3"}, {"name": "e2"}, {"name": "e1"}, {"name": "e1"})
    done = [row["output"]["done"] for row in rows(cli("batch", "work", path).stdout)]
    assert done == ["e3", "e2", "e1", "e1"]
    assert sorted(served.notes("work e")) == ["work e1", "work e1", "work e2", "work e3"]
    cli("batch", "work", path, "--group", "anew")
    assert len(served.notes("work e")) == 8


def test_failed_lines_run_again_only_when_asked(served, cli, jobs):
    path = jobs({"name": "twice", "fails": 2}, {"name": "twin"})
    for options in ([], [], ["--retry-failed"]):
        failed, _ = rows(cli("batch", "work", path, *options, status=3).stdout)
        assert (failed["state"], failed["error"]["message"]) == ("failed", "twice went wrong")
    for options in (["--retry-failed"], []):
        assert rows(cli("batch", "work", path, *options).stdout)[0]["output"] == {"done": "twice"}
    assert sorted(served.notes("work twi")) == ["work twice"] * 3 + ["work twin"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"{oops}", "at column 2"),
        (b"[", "one whole JSON value"),
        (b'"caf\xe9"', "not UTF-8"),
        (b"1e999", "JSON"),
        (b"[" * 99 + b"]" * 99, "nests"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_sent(served, cli, tmp_path, line, reason):
    (path := tmp_path / "bad.jsonl").write_bytes(b'"fine"\n\n' + line)
    message = cli("batch", "echo", path, "--group", "bad", status=1).stderr
    assert "bad.jsonl, line 3: " in message
    assert reason in message
    assert served.client.group("bad").counts().total == 0


@pytest.mark.parametrize(
    ("encoding", "ending", "options"),
    [("utf-8-sig", "\r\n", []), ("utf-8", "\r", []), ("utf-16", "\r\n", ["--encoding", "utf-16"])],
)
def test_a_file_reads_the_same_however_it_was_saved(cli, tmp_path, encoding, ending, options):
    (path := tmp_path / "saved.jsonl").write_bytes(
        ending.join(['"é"', "", "  ", '"a\u2028b"']).encode(encoding)
    )
    results = cli("batch", "echo", path, *options).stdout
    assert [(row["line"], row["output"]) for row in rows(results)] == [
        (1, "you said é"),
        (4, "you said a\u2028b"),
    ]


def test_mistakes_stop_it_before_it_sends(cli, jobs, tmp_path):
    path = jobs("hi")
    assert "did you mean 'echo'" in cli("batch", "ecko", path, status=1).stderr
    assert "overwrite" in cli("batch", "echo", path, "-o", path, status=2).stderr
    assert "cannot write" in cli("batch", "echo", path, "-o", tmp_path / "no" / "out", status=1).stderr
    assert "has no lines" in cli("batch", "echo", "-", input="\n").stderr
