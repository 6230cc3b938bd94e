"""Turns a measure's samples into medians, ratios and warnings, and those into a table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from bench.contestants.lineup import CONTESTANTS
from bench.measures import Measure, Sample

SATURATED_SHARE = 0.85  # three processes that wait on each other seldom fill a core
DISTURBED_SHARE = 0.2


@dataclass(frozen=True)
class Row:
    """One contestant's rounds. All but `low` and `high` are medians."""

    median: float
    low: float
    high: float
    times_best_peer: float | None
    worker_us: float
    redis_us: float
    worker_share: float
    bench_share: float
    details: dict[str, float]
    warnings: list[str]


def _warnings(samples: list[Sample]) -> list[str]:
    counts = {
        "the benchmark's core was the bottleneck": sum(s.cpu.bench_share > SATURATED_SHARE for s in samples),
        "other programs used the cores": sum(s.cpu.foreign_share > DISTURBED_SHARE for s in samples),
    }
    return [f"{warning} in {count} of {len(samples)} rounds" for warning, count in counts.items() if count]


def _row(measure: Measure, samples: list[Sample], best_peer: float | None) -> Row:
    values = [sample.value for sample in samples]
    return Row(
        median=median(values),
        low=min(values),
        high=max(values),
        times_best_peer=median(values) / best_peer if best_peer else None,
        worker_us=median(s.cpu.worker / max(s.units, 1) for s in samples) * 1e6,
        redis_us=median(s.cpu.redis / max(s.units, 1) for s in samples) * 1e6,
        worker_share=median(s.cpu.worker_share for s in samples),
        bench_share=median(s.cpu.bench_share for s in samples),
        details={name: median(s.details[name] for s in samples) for name in samples[0].details},
        warnings=_warnings(samples) if measure.is_timing else [],
    )


def summarise(measure: Measure, samples: Mapping[str, list[Sample]]) -> dict[str, Row]:
    measured = {name: taken for name, taken in samples.items() if taken}
    peers = [median(s.value for s in taken) for name, taken in measured.items() if CONTESTANTS[name].is_peer]
    best_peer = (min if measure.lower_is_better else max)(peers, default=None)
    return {name: _row(measure, taken, best_peer) for name, taken in measured.items()}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value % 1 == 0 else f"{value:.3g}"


def _cells(name: str, row: Row) -> list[str]:
    ratio = "-" if row.times_best_peer is None else f"{row.times_best_peer:.2f}x"
    figures = [figure(row.median), f"{figure(row.low)} to {figure(row.high)}", ratio]
    cpu = [figure(row.worker_us), figure(row.redis_us), f"{row.worker_share:.0%}", f"{row.bench_share:.0%}"]
    return [name, *figures, *cpu, *map(figure, row.details.values())]


def as_table(measure: Measure, samples: Mapping[str, list[Sample]]) -> str:
    rows = summarise(measure, samples)
    title = f"{measure.name}: {measure.title} ({'lower' if measure.lower_is_better else 'higher'} is better)"
    if not rows:
        return f"{title}\n  no figures"
    header = ["", "median", "spread", "to best peer", f"worker µs/{measure.unit}", f"Redis µs/{measure.unit}"]
    header += ["worker core", "bench core", *next(iter(rows.values())).details]
    grid = [header, *(_cells(name, row) for name, row in rows.items())]
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in grid]
    lines += [f"! {name}: {warning}" for name, row in rows.items() for warning in row.warnings]
    return "\n  ".join([title, *lines])


def as_json(measure: Measure, samples: Mapping[str, list[Sample]]) -> dict[str, Any]:
    contestants = {
        name: asdict(row) | {"samples": [asdict(sample) for sample in samples[name]]}
        for name, row in summarise(measure, samples).items()
    }
    return {"title": measure.title, "unit": measure.unit, "contestants": contestants}
