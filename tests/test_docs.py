"""Runs the examples of the README and docs/, a page at a time, against a real worker and gateway.

A `python` block that begins with `# NAME.py` is added to that file. Files named `test_*` go to pytest, and
one worker serves the rest; a page with no `shop.py` gets the one in examples/. The other `python` blocks make
one script, run before the `console` blocks, whose `$ ` commands must print what follows them (`...` matches
anything). `sh` blocks install or start things, and are not run. The model is that of `runlane dev`.
"""

import doctest
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from runlane.cli import stand_in
from runlane.local_redis import LocalRedis
from runlane.testing import ScriptedModel, serve_model
from tests.gateway.helpers import start_gateway
from tests.support.deployment import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = "# needs RabbitMQ"
OUR_REDIS = 'redis-cli() { command redis-cli -u "$RUNLANE_REDIS_URL" "$@"; }\n'


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def files_of(page):
    files = defaultdict(str)
    for block in blocks(page, "python"):
        if not block.startswith(RUN_ELSEWHERE):
            named = re.match(r"# (\w+\.py)\b", block)
            files[named[1] if named else "script.py"] += f"{block}\n"
    return {"script.py": "", "shop.py": (ROOT / "examples" / "shop.py").read_text()} | files


def commands_of(page):
    """Each command, with the output shown under it."""
    command = r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)"
    return [each for block in blocks(page, "console") for each in re.findall(command, block, re.MULTILINE)]


@pytest.fixture(scope="module")
def model_url():
    with serve_model(ScriptedModel(stand_in.reply)) as url:
        yield url


@pytest.mark.real_redis
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:python|console)")], ids=lambda page: page.name
)
def test_the_examples_run(page, deploy, model_url, tmp_path):
    files = files_of(page)
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    tests = [name for name in files if name.startswith("test_")]
    modules = [name.removesuffix(".py") for name in files if name not in (*tests, "script.py")]
    (tmp_path / "everything.py").write_text("".join(f"from {name} import *\n" for name in modules))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    extra = {"OPENAI_BASE_URL": model_url, "PYTHONPATH": str(tmp_path), "PATH": path}

    def run(*command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 90}
        done = subprocess.run(command, cwd=tmp_path, env=deployment.environment(extra), **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout

    with LocalRedis() as server:
        deployment = deploy(server.url, namespace="runlane", model="scripted")
        deployment.worker(module="everything", env=extra)
        gateway = start_gateway(deployment).url if "localhost:8000" in page.read_text() else ""
        run("python", "-c", files["script.py"].replace("http://localhost:8000", gateway))
        if tests:
            run("python", "-m", "pytest", "-q", *tests)
        for command, shown in commands_of(page):
            printed = run("bash", "-c", OUR_REDIS + command.replace("http://localhost:8000", gateway))
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
