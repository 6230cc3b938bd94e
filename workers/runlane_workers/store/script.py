"""Loads the Lua sources, and calls them by hash."""

from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from runlane_workers.store.address import Link


class Script:
    def __init__(self, *names: str) -> None:
        folder = files(__package__) / "lua"
        self.source = b"\n".join((folder / f"{name}.lua").read_bytes() for name in names)
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest()

    async def call(self, link: Link, *arguments: Any) -> Any:
        try:
            return await link.call("EVALSHA", self.sha, *arguments)
        except NoScriptError:
            await link.call("SCRIPT", "LOAD", self.source)
            return await link.call("EVALSHA", self.sha, *arguments)


# Each file may use what those before it define.
FLUSH = Script(
    *("base", "owners", "runs", "memory", "files", "dead", "celery", "finalise", "accept", "attempt"),
    *("approve", "permit", "forget", "inbox", "claim", "beat", "reads", "flush"),
)
PEEK = Script("peek")
