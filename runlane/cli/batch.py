"""`runlane batch`: one run for each line of a file, with the results in the file's order."""

import asyncio
import codecs
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import click
from pydantic_core import to_json

from runlane.cli.batch_file import BatchFile, Line
from runlane.cli.exits import Exit
from runlane.cli.options import request_options
from runlane.cli.output import remark, write
from runlane.cli.progress import Progress
from runlane.client.asynchronous import AsyncClient
from runlane.client.run import AsyncRun
from runlane_schemas.errors import Refused, RunlaneError, UsageError, did_you_mean
from runlane_schemas.events import FinalEvent
from runlane_workers.store.batcher import present

PAGE = 500
POLL_SECONDS = 0.2


@click.command()
@click.argument("agent")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the results to this file."
)
@click.option("--retry-failed", is_flag=True, help="Run again the lines that failed or were cancelled.")
@click.option("--group", metavar="NAME", help="A new name runs everything anew.  [default: AGENT:FILE]")
@click.option("--encoding", metavar="NAME", default="utf-8-sig", help="FILE's encoding.  [default: utf-8]")
@request_options
def batch(
    agent: str,
    file: Path,
    output: Path | None,
    retry_failed: bool,
    group: str | None,
    encoding: str,
    **fields: Any,
) -> None:
    """Run AGENT on each line of FILE, a JSON value, and write a line of JSON for each result, in order.

    Give the same command again to resume: lines that were sent before are not run again.
    """
    if output and output.exists() and file.exists() and output.samefile(file):
        raise click.BadParameter("it would overwrite FILE", param_hint="--output")
    group = group or re.sub(r"[^\w.:-]", "_", f"{agent}:{file.name}", flags=re.ASCII)[:128]
    source = _read(file, encoding, present(agent=agent, group=group, priority="low", **fields))
    try:
        ends = asyncio.run(_Batch(source, group).run(agent, output, retry_failed))
    except KeyboardInterrupt:
        remark("\nthe runs that were sent go on; give the same command to resume")
        raise
    remark(", ".join(f"{count:,} {state}" for state, count in ends.items()) or f"{file} has no lines")
    if ends["failed"] or ends["cancelled"]:
        remark("add --retry-failed to run again those that did not complete")
        sys.exit(Exit.RUN_FAILED if ends["failed"] else Exit.RUN_CANCELLED)


def _read(file: Path, encoding: str, fields: dict[str, Any]) -> BatchFile:
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise click.BadParameter(str(error), param_hint="--encoding") from None
    try:
        with click.open_file(file, encoding=encoding, errors="surrogateescape") as text:
            return BatchFile(text, str(file), fields)
    except UnicodeError:
        raise UsageError(f"{file} is not in {encoding}; check --encoding") from None


class _Batch:
    def __init__(self, source: BatchFile, group: str) -> None:
        self._source, self._client = source, AsyncClient()
        self._group = self._client.group(group)
        self._running = Progress("running", len(source.lines))

    async def run(self, agent: str, output: Path | None, retry_failed: bool) -> Counter[str]:
        """Returns how many lines ended in each state."""
        with ExitStack() as stack:
            async with self._client:
                await self._check_served(agent)
                if output:
                    stack.enter_context(redirect_stdout(stack.enter_context(_created(output))))
                await self._send()
                if retry_failed:
                    for page in self._pages():
                        await asyncio.gather(*map(self._retry, page))
                stack.callback(self._running.clear)
                showing = asyncio.create_task(self._show_progress())
                try:
                    return await self._write_results()
                finally:
                    showing.cancel()

    async def _check_served(self, agent: str) -> None:
        """A slip in the name would otherwise leave a dead letter for every line."""
        known = [each.key for each in await self._client.agents()]
        if agent not in known:
            raise Refused(
                f"no worker has served {agent!r}{did_you_mean(agent, known) or '; start one first'}"
            )

    async def _send(self) -> None:
        progress, sent = Progress("sending", len(self._source.lines)), 0

        def advance(count: int) -> None:
            nonlocal sent
            progress.show(sent := sent + count)

        try:
            await self._client.submit_many(self._source.requests(), advance)
        finally:
            progress.clear()

    async def _retry(self, line: Line) -> None:
        run = await self._client.get(line.run_id, wait_seconds=0)
        while (info := await run.info()).retried_as:
            run = await self._client.get(info.retried_as, wait_seconds=0)
        if info.state in ("failed", "cancelled"):
            await run.retry()

    async def _write_results(self) -> Counter[str]:
        ends: Counter[str] = Counter()
        for page in self._pages():
            finals = await asyncio.gather(*(self._final(line.run_id) for line in page))
            ends.update(final.type for final in finals)
            if sys.stdout.isatty():
                self._running.clear()
            write("".join(map(_result, page, finals)))
        return ends

    async def _final(self, run_id: str) -> FinalEvent:
        """That of the run, or of its latest retry."""
        run: AsyncRun[Any] = await self._client.get(run_id, wait_seconds=0)
        final = await run.final()
        if final.type != "completed" and (retried_as := (await run.info()).retried_as):
            return await self._final(retried_as)
        return final

    async def _show_progress(self) -> None:
        while self._source.lines:
            with suppress(RunlaneError):  # the wait for results decides what an outage means
                counts = await self._group.counts()
                done = max(len(self._source.lines) - counts.pending, 0)
                self._running.show(done, f", {counts.failed:,} failed" if counts.failed else "")
            await asyncio.sleep(POLL_SECONDS)

    def _pages(self) -> Iterator[list[Line]]:
        lines = self._source.lines
        return (lines[start : start + PAGE] for start in range(0, len(lines), PAGE))


def _created(path: Path) -> Any:
    try:
        return path.open("w")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _result(line: Line, final: FinalEvent) -> str:
    outcome = final.model_dump(include={"output", "error", "usage", "finish_reason"})
    result = {"line": line.number, "run_id": final.run_id, "state": final.type, **outcome}
    return f"{to_json(result).decode()}\n"
