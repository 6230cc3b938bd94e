"""What an installation gets."""

from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

from tests.support.deployment import ROOT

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
