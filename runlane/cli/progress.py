"""A progress bar on standard error."""

import shutil
import sys
import time

from runlane.cli.output import duration

BAR_COLUMNS = 24
LOG_SECONDS = 10


class Progress:
    """One line that is redrawn on a terminal; elsewhere, a new line now and then."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._is_terminal = sys.stderr.isatty()
        self._logged_at = time.monotonic()
        self._first: tuple[float, int] | None = None  # what a resumed batch had done says nothing of speed

    def show(self, done: int, detail: str = "") -> None:
        now = time.monotonic()
        began, done_before = self._first = self._first or (now, done)
        text = f"{done:,}/{self._total:,}{detail}"
        if done_before < done < self._total:
            text += f", {duration((now - began) * (self._total - done) / (done - done_before))} left"
        if self._is_terminal:
            bar = "#" * (BAR_COLUMNS * done // self._total)
            line = f"{self._label} [{bar:-<{BAR_COLUMNS}}] {text}"
            self._write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        elif now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            self._write(f"{self._label} {text}\n")

    def clear(self) -> None:
        if self._is_terminal:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
