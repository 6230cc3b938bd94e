"""One measure of one contestant, on a rig of its own."""

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bench.contestants.base import Contestant, program
from bench.measures import Measure, Sample
from bench.rig import Rig, open_rig

_PROFILE_FORMATS = {".svg": "flamegraph", ".json": "speedscope"}


@contextmanager
def _profiled(rig: Rig, output: Path) -> Iterator[None]:
    options = ["--nonblocking", "--rate=250", f"--format={_PROFILE_FORMATS.get(output.suffix, 'raw')}"]
    target = [f"--pid={rig.workers[0].pid}", f"--output={output.resolve()}"]
    profiler = rig.start("py-spy", [program("py-spy"), "record", *options, *target])
    try:
        yield
    finally:
        profiler.stop(signal.SIGINT)  # it writes its file on the way out


async def run_trial(
    measure: Measure, entrant: type[Contestant], seconds: float, profile: Path | None = None
) -> Sample:
    gc.collect()
    async with open_rig() as rig:
        contestant = entrant(rig)
        # The spare quarter is for slots that a worker keeps back, as Runlane does for low-priority work.
        await contestant.start(measure.in_flight * 5 // 4)
        with _profiled(rig, profile) if profile else nullcontext():
            sample = await measure.take(contestant, seconds)
            rig.board.keep = 0
            await rig.finish()
        return sample
