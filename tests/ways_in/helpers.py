import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.deployment import ROOT, clean_environment


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **{"env": clean_environment(), "text": True, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def stock_celery(deployment, broker=None):
    """Yields a function that evaluates an expression in `stock_client.py`."""
    program = Path(__file__).with_name("stock_client.py")
    arguments = (broker or deployment.url, deployment.url, deployment.namespace)
    with running(
        sys.executable, program, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate


def documented(page, language, containing):
    """The code blocks of a page under docs/ that hold this text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [block for block in blocks if containing in block]


def result_of(deployment, run_id):
    return deployment.client.get(run_id, wait_seconds=30).result(timeout=30)
