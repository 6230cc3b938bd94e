"""Writes results to standard output and remarks to standard error, with others' text kept as text."""

import re
import shlex
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from pydantic_core import to_json

MIN_LAST_COLUMN = 24

# Control characters other than tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def inert(text: str) -> str:
    """Spell out what a terminal would act on. The spelling is JSON's, so JSON keeps its meaning."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write(text: str) -> None:
    """As it is to a pipe or a file; inert on a terminal."""
    if sys.stdout.isatty():
        text = inert(text.replace("\r\n", "\n"))
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    else:
        sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def write_json(value: Any) -> None:
    write(to_json(value, indent=2 if sys.stdout.isatty() else None).decode() + "\n")


def remark(text: str) -> None:
    click.secho(inert(text), err=True, dim=True)


def command_line(command: str, *arguments: str) -> str:
    """A command to paste into a shell."""
    end_of_options = ["--"] if any(each.startswith("-") for each in arguments) else []
    return f"runlane {command} {shlex.join([*end_of_options, *arguments])}"


def cell(value: Any) -> str:
    """Any value on one line."""
    if value is None or value == "":
        return "-"
    text = value if isinstance(value, str) else to_json(value).decode()
    return inert(re.sub(r"\s*\n\s*|\t", " ", text))


def clipped(text: str, columns: int) -> str:
    if _width(text[: columns + 1]) <= columns and len(text) <= columns:
        return text
    text = text[:columns]
    while _width(text) > columns - 3:
        text = text[:-1]
    return f"{text}..."


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str, clip: bool = True) -> None:
    """On a terminal the last column is cut to fit; the others hold ids, which must stay whole."""
    body = [[cell(value) for value in row] for row in rows]
    if not body:
        return remark(empty)
    lines = [[heading.upper() for heading in headings], *body]
    widths = [max(_width(line[index]) for line in lines) + 2 for index in range(len(headings) - 1)]
    room = max(shutil.get_terminal_size().columns - sum(widths), MIN_LAST_COLUMN)
    for *first, last in lines:
        padded = (text + " " * (width - _width(text)) for text, width in zip(first, widths, strict=True))
        write(f"{''.join(padded)}{clipped(last, room) if clip and sys.stdout.isatty() else last}\n")
    return None


def fields(values: Mapping[str, Any]) -> None:
    """Names beside their values, leaving out those that have none."""
    present = {name: value for name, value in values.items() if value is not None}
    width = max(map(len, present)) + 2
    write("".join(f"{name:{width}}{cell(value)}\n" for name, value in present.items()))


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def age(time: datetime) -> str:
    return duration((datetime.now(UTC) - time).total_seconds())


def moment(time: datetime) -> str:
    return time.astimezone().isoformat(" ", "seconds")


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)
