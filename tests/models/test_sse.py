from itertools import combinations_with_replacement

import pytest

from runlane_agents.models.sse import BOM, EventParser

LINES = [
    *("data: first ☃", ""),
    *(": a comment", "retry: 5", "id: 7", ""),
    *("event: named", "data:no space", "unknown: field", "data", "data:  two spaces", "", ""),
    *("event: forgotten, as it has no data", ""),
    *("data: a: b\u2028\x0b\x0cc", ""),
    "data: never ended",
]
EVENTS = [
    (b"", "first ☃".encode()),
    (b"named", b"no space\n\n two spaces"),
    (b"", "a: b\u2028\x0b\x0cc".encode()),
]


@pytest.mark.parametrize("start", [b"", BOM], ids=["plain", "byte order mark"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
def test_a_stream_may_be_split_anywhere(start, newline):
    stream = start + newline.join(LINES).encode()
    for first, second in combinations_with_replacement(range(len(stream) + 1), 2):
        parser = EventParser()
        reads = (stream[:first], stream[first:second], stream[second:])
        assert [event for read in reads for event in parser.feed(read)] == EVENTS
