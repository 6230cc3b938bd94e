"""Server-sent events, parsed from bytes that may be split anywhere."""

BOM = b"\xef\xbb\xbf"


class EventParser:
    """Turns reads into `(event name, data)` pairs. Comments, ids and retry hints are dropped."""

    __slots__ = ("_after_cr", "_at_start", "_data", "_name", "_tail")

    def __init__(self) -> None:
        self._tail = bytearray()
        self._name = b""
        self._data: bytes | None = None
        self._at_start = True
        self._after_cr = False

    def feed(self, read: bytes) -> list[tuple[bytes, bytes]]:
        events = []
        name, data = self._name, self._data
        for line in self._whole_lines(read):
            if not line:
                if data:
                    events.append((name, data))
                name, data = b"", None
                continue
            field, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if field == b"data":
                data = value if data is None else b"%b\n%b" % (data, value)
            elif field == b"event":
                name = value
            elif field == b"error":  # Not in the specification, but llama.cpp reports faults so.
                events.append((field, value))
        self._name, self._data = name, data
        return events

    def _whole_lines(self, read: bytes) -> list[bytes]:
        if not read:
            return []
        lines = (read.removeprefix(b"\n") if self._after_cr else read).splitlines()
        self._after_cr = read.endswith(b"\r")
        unfinished = b"" if self._after_cr or read.endswith(b"\n") else lines.pop()
        if lines and self._tail:
            lines[0] = bytes(self._tail) + lines[0]
            self._tail.clear()
        if lines and self._at_start:
            lines[0], self._at_start = lines[0].removeprefix(BOM), False
        self._tail += unfinished
        return lines
