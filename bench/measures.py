"""The six measures, and their method.

Every trial gets a new Redis (no AOF), model and worker. The worker has one core; the rest share another.
A trial counts only if every token that the model wrote reached the subscriber, once and in order.

runs, turns
    A batch is encoded, queued at once and timed to its last result. Shorter batches come first, to warm
    the worker and to size the batch. Each turn has a conversation of its own with 20 messages, and makes
    three model calls: two that call a tool, and one that streams 20 tokens. Runlane's memory jobs, which
    no peer has, mostly fall after the batch; the last column counts them all.
tokens
    800 streams are opened, then fed in turn, each token in a write of its own. The model stays up to
    10 tokens a stream ahead of the subscriber, at up to 200,000 a second in all. So there is always more
    on offer than the worker has taken, yet it cannot win by reading a whole answer in one piece.
streams
    Open streams are fed 50 tokens a second. Their number doubles until p99 lag, from the model's write
    to the subscriber and over all tokens, reaches 100 ms; three bisections follow. As in `tokens`, the
    cost of starting and ending runs is outside the timed stretch.
latency
    One run at a time, with a pause between, from the send to the first chunk, less the model's share.
memory
    The worker's resident memory while 5,000 runs are each a few tokens into an answer. Celery with
    threads sits this out: 5,000 threads on one core stall.
"""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from bench.contestants.base import Contestant
from bench.contestants.workload import HISTORY_MESSAGES
from bench.meter import Cpu, Meter
from bench.model.script import ENDLESS, Script
from bench.rig import Rig

TURN = Script(tokens=20, pace=200, tools=2, history=HISTORY_MESSAGES)
FLOOD = Script(ENDLESS, pace=250)
FLOOD_STREAMS = 800
FLOOD_TOKENS_AHEAD = 10
STEADY = Script(ENDLESS, pace=50)
FIRST_STREAMS, MOST_STREAMS = 50, 6400
LAG_LIMIT_MS = 100
IDLE_PAUSE_SECONDS = 0.02
RUNS_IN_FLIGHT = 5000


@dataclass(frozen=True)
class Sample:
    value: float
    units: int
    """The runs or tokens that `cpu` paid for."""
    cpu: Cpu
    details: dict[str, float] = field(default_factory=dict)


async def _batch_rate(contestant: Contestant, script: Script, seconds: float) -> Sample:
    rig, count = contestant.rig, 50
    while True:
        messages = await contestant.prepare(script, count)
        meter, began = Meter(rig), time.monotonic()
        await contestant.send(messages)
        await rig.finish()
        elapsed = rig.subscriber.last_completed_at - began
        cpu = meter.read()
        await contestant.settle()
        if elapsed >= 0.6 * seconds and rig.subscriber.completed > count + 1:
            details = {"µs with its memory job": meter.read().worker / count * 1e6}
            return Sample(count / elapsed, count, cpu, details if script.history else {})
        # A small batch understates the rate, so one of middling length comes before the real one.
        count = max(count, round(count / elapsed * (seconds if elapsed > seconds / 8 else seconds / 4)))


async def runs(contestant: Contestant, seconds: float) -> Sample:
    return await _batch_rate(contestant, Script(), seconds)


async def turns(contestant: Contestant, seconds: float) -> Sample:
    return await _batch_rate(contestant, TURN, seconds)


async def _pause_streams(rig: Rig) -> None:
    rig.board.backlog = 0
    await rig.until(lambda: rig.board.received >= rig.board.emitted, "tokens under way")


async def _hold_streams(contestant: Contestant, script: Script, count: int) -> None:
    """Open or end streams until there are `count`, all of them paused."""
    rig = contestant.rig
    await _pause_streams(rig)
    rig.board.keep = count
    await contestant.send(await contestant.prepare(script, max(0, count - rig.subscriber.pending)))
    await rig.until(lambda: rig.board.endless == rig.subscriber.pending == count, f"{count} streams")


async def _feed_streams(rig: Rig, tokens_each: int, tokens_ahead: int) -> None:
    target = rig.subscriber.tokens + tokens_each * rig.board.endless
    rig.board.backlog = tokens_ahead * rig.board.endless
    await rig.until(lambda: rig.subscriber.tokens >= target, "the first tokens")


async def _token_rate(rig: Rig, seconds: float, give_up: Callable[[], bool] = lambda: False) -> Sample:
    meter, before, began = Meter(rig), rig.subscriber.tokens, time.monotonic()
    await rig.until(lambda: time.monotonic() > began + seconds or give_up(), "the timed stretch")
    count = rig.subscriber.tokens - before
    return Sample(count / (time.monotonic() - began), count, meter.read())


async def tokens(contestant: Contestant, seconds: float) -> Sample:
    await _hold_streams(contestant, FLOOD, FLOOD_STREAMS)
    await _feed_streams(contestant.rig, 2, FLOOD_TOKENS_AHEAD)
    return await _token_rate(contestant.rig, seconds)


async def _try_streams(contestant: Contestant, count: int, seconds: float) -> tuple[bool, Sample]:
    rig, board = contestant.rig, contestant.rig.board
    await _hold_streams(contestant, STEADY, count)
    # Falling twice the limit behind is a sure failure, and stopping there keeps the trial short.
    await _feed_streams(rig, 3, 2 * STEADY.pace * LAG_LIMIT_MS // 1000)
    lags = rig.subscriber.lags_us = []
    rate = await _token_rate(rig, seconds, lambda: board.emitted - board.received >= board.backlog)
    await _pause_streams(rig)
    rig.subscriber.lags_us = None
    p99_ms = statistics.quantiles(lags, n=100)[-1] / 1000
    kept_pace = rate.cpu.wall >= seconds and rate.value >= 0.95 * count * STEADY.pace
    return kept_pace and p99_ms < LAG_LIMIT_MS, replace(rate, value=count, details={"p99 lag, ms": p99_ms})


async def streams(contestant: Contestant, seconds: float) -> Sample:
    best, held, lost, bisections = None, 0, 0, 0
    while held < MOST_STREAMS and bisections < 3:
        bisections += bool(lost)
        count = (held + lost) // 2 if lost else max(2 * held, FIRST_STREAMS)
        passed, sample = await _try_streams(contestant, count, seconds / 2)
        if passed:
            best, held = sample, count
        else:
            lost = count
    return best or replace(sample, value=0)


async def latency(contestant: Contestant, seconds: float) -> Sample:
    rig, meter, waits_ms = contestant.rig, Meter(contestant.rig), []
    deadline = time.monotonic() + seconds / 2
    while time.monotonic() < deadline or len(waits_ms) < 20:
        messages = await contestant.prepare(Script(), 1)
        await asyncio.sleep(IDLE_PAUSE_SECONDS)
        sent_at = time.monotonic()
        await contestant.send(messages)
        await rig.finish()
        waits_ms.append((rig.subscriber.last_chunk_at - sent_at) * 1000 - rig.board.answer_ns / 1e6)
    details = {"p90, ms": statistics.quantiles(waits_ms, n=10)[-1]}
    return Sample(statistics.median(waits_ms), len(waits_ms), meter.read(), details)


async def memory(contestant: Contestant, seconds: float) -> Sample:
    rig, meter = contestant.rig, Meter(contestant.rig)
    (worker,) = rig.workers
    details = {"idle, MB": worker.memory_bytes() / 1e6}
    await _hold_streams(contestant, STEADY, RUNS_IN_FLIGHT)
    await _feed_streams(rig, 2, 1)
    return Sample(worker.memory_bytes() / 1e6, RUNS_IN_FLIGHT, meter.read(), details)


@dataclass(frozen=True)
class Measure:
    take: Callable[[Contestant, float], Awaitable[Sample]]
    title: str
    unit: str
    """What CPU is divided by."""
    in_flight: int = 0
    lower_is_better: bool = False
    is_timing: bool = True
    """Only timings vary enough to need more than one round, or suffer from a busy core."""
    skips: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.take.__name__


MEASURES = {
    measure.name: measure
    for measure in (
        Measure(runs, "one-token runs/s", "run"),
        Measure(tokens, f"streamed tokens/s, {FLOOD_STREAMS} streams", "token", FLOOD_STREAMS),
        Measure(streams, f"50-token/s streams held, p99 lag under {LAG_LIMIT_MS} ms", "token", MOST_STREAMS),
        Measure(turns, f"turns/s, two tool calls and {HISTORY_MESSAGES} messages of history", "turn"),
        Measure(latency, "idle ms from send to first chunk, less the model's", "run", lower_is_better=True),
        Measure(
            memory,
            f"worker MB, {RUNS_IN_FLIGHT:,} runs in flight",
            "run",
            RUNS_IN_FLIGHT,
            lower_is_better=True,
            is_timing=False,
            skips=("celery-threads",),
        ),
    )
}
