"""A private RabbitMQ on free loopback ports, with its own files and its own epmd."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import amqp

from runlane.local_redis import free_port
from tests.support.deployment import clean_environment
from tests.support.needs import missing
from tests.support.probes import until

PROGRAM = (
    "/usr/lib/rabbitmq/bin/rabbitmq-server"  # the one on PATH would switch to the system's user and files
)
USER, PASSWORD = "tester", "s3cret-word"

CONFIGURATION = """
listeners.tcp.1 = 127.0.0.1:{port}
listeners.ssl.1 = 127.0.0.1:{tls_port}
ssl_options.certfile = {directory}/cert.pem
ssl_options.keyfile = {directory}/key.pem
default_user = {user}
default_pass = {password}
"""


class Rabbit:
    def __init__(self, directory):
        if not os.path.exists(PROGRAM) or not shutil.which("openssl"):
            missing("Debian's rabbitmq-server, and openssl")
        self.directory, self.certificate = directory, directory / "cert.pem"
        self.port, self.tls_port, self._epmd_port = free_port(), free_port(), str(free_port())
        self.url = f"amqp://{USER}:{PASSWORD}@127.0.0.1:{self.port}//"
        self._processes = []

    def __enter__(self):
        certify = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext"
        )
        subprocess.run(
            [*certify.split(), "subjectAltName=IP:127.0.0.1"],
            cwd=self.directory,
            check=True,
            capture_output=True,
        )
        settings = CONFIGURATION.format(**vars(self), user=USER, password=PASSWORD)
        (self.directory / "rabbitmq.conf").write_text(settings)
        (self.directory / "plugins").write_text("[].")
        try:
            self._spawn("epmd", "-port", self._epmd_port, "-address", "127.0.0.1")
            server = self._spawn(PROGRAM)
            until(lambda: server.poll() is not None or self._answers(), timeout=90)
            assert server.poll() is None, (self.directory / "output").read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in reversed(self._processes):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the script, and the Erlang machine under it
            process.wait()

    @contextmanager
    def channel(self):
        with amqp.Connection(f"127.0.0.1:{self.port}", USER, PASSWORD) as connection:
            yield connection.channel()

    def _answers(self):
        with suppress(OSError, amqp.AMQPError), self.channel():
            return True

    def _spawn(self, *command):
        ours = {
            "NODENAME": "test@localhost",
            "DIST_PORT": free_port(),
            "CONF_ENV_FILE": self.directory / "absent",
            "CONFIG_FILE": self.directory / "rabbitmq.conf",
            "ADVANCED_CONFIG_FILE": self.directory / "absent.config",
            "ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "MNESIA_BASE": self.directory / "data",
            "LOG_BASE": self.directory / "logs",
            "SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 1 +sbwt none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            ),
        }
        environment = {name: value for name, value in clean_environment().items() if "RABBITMQ" not in name}
        environment |= {f"RABBITMQ_{name}": str(value) for name, value in ours.items()}
        environment |= {
            "HOME": str(self.directory),
            "ERL_EPMD_PORT": self._epmd_port,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
        }
        with (self.directory / "output").open("ab") as log:
            process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        self._processes.append(process)
        return process
