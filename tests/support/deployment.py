"""Real worker processes in a namespace of their own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import redis

from runlane import Client
from runlane_schemas.ids import new_id
from tests.support.probes import until

ROOT = Path(__file__).parents[2]
STORE_FAULTS = (
    "a write failed",
    "a claim failed",
    "a commit failed",
    "could not take a message",
    "a heartbeat failed",
)

# What may stay for good once every run has ended and every worker has left.
LASTING = {"meta", "failures", "agents", "presets", "results", "recent", "timers", "cooling"}
LASTING_OF_CONVERSATIONS = {"conversation", "history", "state", "stored", "owned", "file", "blob"}


def clean_environment():
    """Without the developer's own settings, so that no test reaches their Redis or their provider."""
    theirs = ("RUNLANE_", "OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "CELERY_", "OTEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)}


class Process:
    """A `runlane` command in the background."""

    def __init__(self, arguments, environment, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log:
            command = [sys.executable, "-m", "runlane", *arguments]
            self.popen = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        self.pid = self.popen.pid

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def is_alive(self):
        return self.popen.poll() is None

    def logged(self, event):
        """The JSON log lines with this event."""
        lines = [json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line.get("event") == event]

    def wait_until_ready(self):
        until(lambda: "worker ready" in self.output or not self.is_alive, timeout=60)
        assert "worker ready" in self.output, self.output
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """SIGTERM, and the exit status."""
        self.signal(signal.SIGTERM)
        return self.popen.wait(60)


class Deployment:
    """`settings` are the workers' RUNLANE_* variables, in lower case."""

    def __init__(self, url, directory, module, namespace=None, **settings):
        self.url, self.directory, self.module = url, directory, module
        self.namespace = namespace or f"test-{new_id()[:8]}"
        self.settings = {"redis_url": url, "namespace": self.namespace, "grace_seconds": 0, **settings}
        self.client = Client(url, namespace=self.namespace)
        self.processes = []
        (directory / "notes").touch()

    @property
    def redis(self):
        return redis.Redis.from_url(self.url, protocol=2)

    def key(self, name):
        return f"{self.namespace}:{name}"

    def environment(self, env=None, **settings):
        ours = {f"RUNLANE_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        return clean_environment() | ours | {"PROBE_DIRECTORY": str(self.directory)} | (env or {})

    def spawn(self, *arguments, env=None, **settings):
        log_path = self.directory / f"process-{len(self.processes)}.log"
        self.processes.append(Process(arguments, self.environment(env, **settings), log_path))
        return self.processes[-1]

    def worker(self, *options, module=None, env=None, **settings):
        return self.spawn("worker", module or self.module, *options, env=env, **settings).wait_until_ready()

    def workers(self, count, *options, env=None, **settings):
        starting = [self.spawn("worker", self.module, *options, env=env, **settings) for _ in range(count)]
        return [each.wait_until_ready() for each in starting]

    def cli(self, *arguments, input=None, env=None, **settings):
        command = [sys.executable, "-m", "runlane", *map(str, arguments)]
        environment = self.environment(env, **settings)
        return subprocess.run(
            command, cwd=ROOT, env=environment, input=input, capture_output=True, text=True, timeout=90
        )

    def push(self, *messages):
        """LPUSH to the inbox, as a producer in any language would."""
        raw = [each if isinstance(each, bytes) else json.dumps(each) for each in messages]
        self.redis.lpush(self.key("inbox"), *raw)

    def notes(self, prefix=""):
        return [
            line for line in (self.directory / "notes").read_text().splitlines() if line.startswith(prefix)
        ]

    def wait_for_note(self, text, count=1):
        until(lambda: self.notes().count(text) >= count)

    def open(self, gate):
        (self.directory / f"gate-{gate}").touch()

    def holder_of(self, run):
        worker = until(lambda: run.info().worker)
        return next(each for each in self.processes if f"-{each.pid}-" in worker)

    def wait_until_idle(self):
        until(lambda: all(each.finished_at for each in self.client.runs(1000)))

    def stored_keys(self):
        return sorted(
            key.decode().removeprefix(self.key("")) for key in self.redis.scan_iter(self.key("*"), count=1000)
        )

    def leaked_keys(self):
        """Keys that would never expire, and should."""
        connection, allowed = self.redis, LASTING | LASTING_OF_CONVERSATIONS
        suspects = [
            key
            for key in self.stored_keys()
            if key.split(":")[0] not in allowed or key.startswith("stored:run:")
        ]
        return [key for key in suspects if connection.pttl(self.key(key)) == -1]

    def close(self, check_for_leaks=False, show_logs=True):
        try:
            if check_for_leaks:
                self.wait_until_idle()
                statuses = [each.stop() for each in self.processes if each.is_alive]
                assert statuses == [0] * len(self.processes)
                assert self.leaked_keys() == []
        finally:
            for each in self.processes:
                each.kill()
                if show_logs:
                    print(f"--- process {each.pid}\n{each.output[-6000:]}")
        for each in self.processes:
            assert [fault for fault in STORE_FAULTS if fault in each.output] == []


@contextmanager
def with_a_worker(url, directory, module, *, check_for_leaks=True):
    """A deployment for several tests to share."""
    deployment = Deployment(url, directory, module)
    try:
        deployment.worker()
        yield deployment
    finally:
        deployment.close(check_for_leaks=check_for_leaks)
