"""Turns a JSON Lines file into requests whose ids depend only on what they ask."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

from runlane_schemas.errors import Refused
from runlane_schemas.ids import digest
from runlane_schemas.requests import Request, canonical, from_python, read_json


class Line(NamedTuple):
    number: int
    run_id: str
    json: bytes


class BatchFile:
    """Checks every line as it is made. Lines are kept as bytes, which take far less memory than requests.

    A line's id ignores its place, so a file that has been edited or sorted reruns only what is new.
    """

    def __init__(self, text: Iterable[str], name: str, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.lines: list[Line] = []
        shared = canonical(self._request(b"null").model_dump(exclude_defaults=True))
        repeats: Counter[str] = Counter()
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            try:
                raw = line.rstrip().encode()
                asked = digest(shared + canonical(self._request(raw).input))
            except UnicodeEncodeError:
                reason = "it is not UTF-8; save the file as UTF-8, or give its --encoding"
                raise Refused(f"{name}, line {number}: {reason}. Nothing was sent.") from None
            except Refused as error:
                reason = str(error).replace("the message", "it").replace("at line 1 column", "at column")
                if "not valid JSON" in reason:
                    reason += ". Each line must be one whole JSON value, with text in double quotes"
                raise Refused(f"{name}, line {number}: {reason}. Nothing was sent.") from None
            repeats[asked] += 1
            self.lines.append(Line(number, f"{asked}-{repeats[asked]}", raw))

    def requests(self) -> Iterator[Request]:
        return (self._request(line.json, line.run_id) for line in self.lines)

    def _request(self, raw: bytes, id: str | None = None) -> Request:
        return cast(Request, from_python({**self._fields, "id": id, "input": read_json(raw)}))
