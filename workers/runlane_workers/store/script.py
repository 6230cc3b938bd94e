"""Loads the Lua sources, and calls them by hash."""

from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from runlane_workers.store.address import Link


class Script:
    def __init__(self, source: str) -> None:
        self.source = source.encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest()

    async def call(self, link: Link, *arguments: Any) -> Any:
        try:
            return await link.call("EVALSHA", self.sha, *arguments)
        except NoScriptError:
            await link.call("SCRIPT", "LOAD", self.source)
            return await link.call("EVALSHA", self.sha, *arguments)


def _read(name: str) -> str:
    return (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8")


# Each file may use what those before it define. The busiest come first; flush.lua says why.
_PARTS = (
    *("runs", "events", "owners", "memory", "files", "dead", "celery", "finalise", "accept", "attempt"),
    *("approve", "permit", "forget", "inbox", "claim", "beat", "reads"),
)
_BODY = "if can_flush() then return flush() end\n".join(map(_read, _PARTS))
FLUSH = Script(f"{_read('base')}{_read('flush')}{_BODY}return flush()")
PEEK = Script(_read("peek"))
