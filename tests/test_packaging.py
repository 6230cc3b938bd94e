"""What an installation gets."""

import sys
from importlib.metadata import packages_distributions, requires
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runlane.testing import serve_model
from tests.support.deployment import ROOT
from tests.support.models import ECHO

PACKAGES = ["runlane", "schemas/runlane_schemas", "agents/runlane_agents", "workers/runlane_workers"]


def test_the_wheel_holds_the_four_packages_whole_and_nothing_else(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    folders = [ROOT / each for each in PACKAGES]
    assert held == {
        path.relative_to(folder.parent).as_posix()
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")
    }
    assert {f"{folder.name}/py.typed" for folder in folders} <= held
    assert {"lua", "html", "js", "css"} <= {name.rpartition(".")[2] for name in held}


def installed_with(name, extras=()):
    found = {canonicalize_name(name)}
    for each in map(Requirement, requires(name) or ()):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found |= installed_with(each.name, each.extras)
    return found


def test_a_worker_needs_no_extra(deploy, tmp_path):
    core = installed_with("runlane")
    others = [
        module
        for module, owners in packages_distributions().items()
        if not core & set(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"pytest", "fastapi"} <= set(others)
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({others}))")
    with serve_model(ECHO) as url:
        deployment = deploy(model="any")
        deployment.worker(
            module="examples/shop.py", env={"PYTHONPATH": str(tmp_path), "OPENAI_BASE_URL": url}
        )
        assert deployment.client.send("support", "hi").result() == "you said hi"
