"""Measure Runlane beside its peers, in alternating rounds. Needs Linux, two cores and redis-server."""

import argparse
import asyncio
import json
import signal
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

import uvloop

from bench import report
from bench.contestants.lineup import CONTESTANTS, Runlane
from bench.errors import BenchError
from bench.measures import MEASURES, Measure, Sample
from bench.processes import BENCH_CORE, WORKER_CORE, prepare_driver
from bench.trial import run_trial


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {', '.join(known)}")
        return names

    return parse


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=3, metavar="N", help="default 3; memory is measured once")
    for option, known in (("--only", MEASURES), ("--contestants", CONTESTANTS)):
        add(option, type=_names(known), default=list(known), metavar="NAME,...", help=", ".join(known))
    add("--seconds", type=float, default=2.5, help="about how long a timed stretch lasts; default 2.5")
    add("--json", type=Path, metavar="FILE", help="also write every figure and sample here")
    add("--profile", type=Path, metavar="FILE", help="py-spy on Runlane's last trial: .svg, .json or raw")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds < 1:
        parser.error("--rounds and --seconds must be at least 1")
    if BENCH_CORE == WORKER_CORE:
        parser.error("the benchmark needs two cores")
    return arguments


async def _run_rounds(
    measure: Measure, arguments: argparse.Namespace, failures: list[str]
) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {
        name: [] for name in arguments.contestants if name not in measure.skips
    }
    for number in range(1, (arguments.rounds if measure.is_timing else 1) + 1):
        # Every other round runs backwards, so that a drift in the machine favours nobody.
        for name in samples if number % 2 else reversed(samples):
            trial, began = f"{measure.name}, round {number}, {name}", time.monotonic()
            profile = arguments.profile if name == Runlane.name else None
            try:
                samples[name].append(await run_trial(measure, CONTESTANTS[name], arguments.seconds, profile))
                outcome = report.figure(samples[name][-1].value)
            except (BenchError, OSError) as error:
                failures.append(trial)
                outcome = f"FAILED: {error}"
            print(f"{trial} ({time.monotonic() - began:.0f} s): {outcome}", file=sys.stderr)
    return samples


async def _run_measures(arguments: argparse.Namespace) -> list[str]:
    # Workers are in process groups of their own, so only an orderly exit stops them.
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    failures: list[str] = []
    results = {}
    for name in arguments.only:
        samples = await _run_rounds(MEASURES[name], arguments, failures)
        print(f"\n{report.as_table(MEASURES[name], samples)}\n", flush=True)
        results[name] = report.as_json(MEASURES[name], samples)
        if arguments.json:
            arguments.json.write_text(json.dumps({"measures": results, "failures": failures}, indent=2))
    return failures


def main() -> None:
    arguments = _parse_arguments()
    prepare_driver()
    try:
        failures = uvloop.run(_run_measures(arguments))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("interrupted")
    if failures:
        sys.exit(f"failed trials: {'; '.join(failures)}")
    print("Every token arrived, once and in order.")


if __name__ == "__main__":
    main()
