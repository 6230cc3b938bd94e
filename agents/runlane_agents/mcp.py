"""`MCPServer`: the tools of a Model Context Protocol server, over stdio or streamable HTTP.

The SDK is imported on connecting, so a service that only imports its agents neither needs nor loads it.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context as Variables
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack
from urllib.parse import urlsplit

import structlog

from runlane_agents.tools import Tool, ToolOptions, ToolSource
from runlane_schemas.errors import ToolError, TransientError, UsageError, did_you_mean
from runlane_schemas.ids import digest

if TYPE_CHECKING:
    from mcp import Client, types

    from runlane_agents.context import Context

T = TypeVar("T")
Transport = AbstractAsyncContextManager[Any]
log = structlog.get_logger("runlane")

MAX_NAME_CHARS = 64


class MCPServer(ToolSource):
    """A command to start, as a list, or a URL. One connection serves all of a worker's runs.

    Keyword options apply to every tool, and `options` to single ones. `only` and `options` use the
    server's own names. A command gets `env` and the SDK's few defaults, never the worker's secrets.
    """

    def __init__(
        self,
        server: str | Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
        only: Sequence[str] | None = None,
        prefix: str = "",
        options: Mapping[str, ToolOptions] | None = None,
        connect_seconds: float = 30,
        **shared: Unpack[ToolOptions],
    ) -> None:
        self.label, self._transport = _way_to(server, env, cwd, headers)
        self._only, self._prefix, self._connect_seconds = only, prefix, connect_seconds
        self._shared, self._options = shared, options or {}
        known = ToolOptions.__optional_keys__
        for name in {name for each in (shared, *self._options.values()) for name in each} - known:
            raise UsageError(f"{self.label}: unknown option {name!r}{did_you_mean(name, known)}")
        self._connection: _Connection | None = None
        self._tools: Sequence[Tool] | None = None
        self._entered = 0

    async def __aenter__(self) -> Self:
        self._entered += 1
        try:
            await self.tools()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._entered -= 1
        if self._connection and not self._entered:
            connection, self._connection, self._tools = self._connection, None, None
            await connection.close()

    async def tools(self) -> Sequence[Tool]:
        """Listed once, so that an outage fails only the calls made during it, and not every run."""
        if self._tools is None:
            offered = await _outside_runs(_list_tools(await self._connect().client()))
            self._tools = self._tools or self._choose(offered)
        return self._tools

    def _connect(self) -> "_Connection":
        if self._connection is None or self._connection.ended.is_set():
            if find_spec("mcp") is None:
                raise UsageError("an MCP server needs an extra: pip install 'runlane[mcp]'")
            self._connection = _Connection(self.label, self._transport(), self._connect_seconds)
        return self._connection

    def _choose(self, offered: dict[str, "types.Tool"]) -> list[Tool]:
        for name in {*(self._only or ()), *self._options} - offered.keys():
            raise UsageError(f"{self.label} has no tool {name!r}{did_you_mean(name, offered)}")
        chosen = list(offered if self._only is None else self._only)
        names = _valid_names([self._prefix + name for name in chosen])
        return [self._tool(offered[theirs], ours) for theirs, ours in zip(chosen, names, strict=True)]

    def _tool(self, offered: "types.Tool", name: str) -> Tool:
        async def invoke(ctx: "Context", arguments: dict[str, Any]) -> Any:
            return _value_of(await _outside_runs(self._call(offered.name, arguments)))

        fields: dict[str, Any] = {"name": name, "description": offered.description or ""}
        fields |= {**self._shared, **self._options.get(offered.name, {})}
        parameters = {"properties": {}, **offered.input_schema}  # some providers insist on the key
        return Tool(parameters=parameters, invoke=invoke, check=partial(_check, parameters), **fields)

    async def _call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        """Only a call that cannot have reached the server is a passing fault, safe to make again."""
        from httpx2 import ConnectError, ConnectTimeout
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        connection = self._connect()
        try:
            return await (await connection.client()).call_tool(name, arguments)
        except SessionNotFoundError:
            connection.ended.set()
            raise TransientError(f"{self.label} no longer knows this session") from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, ConnectError | ConnectTimeout):
                raise TransientError(f"cannot connect to {self.label}") from None
            raise ConnectionError(f"lost {self.label}; the call may or may not have taken effect") from None
        except MCPError as error:
            raise ToolError(error.message) from None


class _Connection:
    """Held by a task of its own, since the SDK must be left by the task that entered it."""

    def __init__(self, label: str, transport: Transport, connect_seconds: float) -> None:
        self.ended = asyncio.Event()
        self._label, self._settled = label, asyncio.Event()
        self._client: Client | None = None
        self._fault = "it was closed"
        self._task = _outside_runs(self._hold(transport, connect_seconds))

    async def client(self) -> "Client":
        await self._settled.wait()
        if self._client is None:
            raise TransientError(f"cannot connect to {self._label}: {self._fault}")
        return self._client

    async def close(self) -> None:
        self.ended.set()
        await asyncio.wait([self._task])

    async def _hold(self, transport: Transport, connect_seconds: float) -> None:
        try:
            from mcp import Client

            async with asyncio.timeout(connect_seconds) as limit, Client(self._watched(transport)) as client:
                limit.reschedule(None)
                self._client = client
                self._settled.set()
                await self.ended.wait()
        except TimeoutError:
            self._fault = f"no answer in {connect_seconds:g} seconds (connect_seconds)"
        except Exception as error:
            self._fault = _cause_of(error)
            log.warning("an MCP connection failed", server=self._label, error=self._fault)
        finally:
            self._client = None
            self.ended.set()
            self._settled.set()

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        """The SDK reports a dead server only by failing the next call; this notices before that."""
        import anyio

        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await sender.send(message)
            self.ended.set()

        async with transport as (source, sink), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, source)
            yield receiver, sink
            tasks.cancel_scope.cancel()


def _outside_runs(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """The SDK's tasks copy their caller's context, and would count as tasks of the caller's run."""
    return asyncio.get_running_loop().create_task(work, context=Variables())


def _way_to(
    server: str | Sequence[str | Path],
    env: Mapping[str, str] | None,
    cwd: str | Path | None,
    headers: Mapping[str, str] | None,
) -> tuple[str, Callable[[], Transport]]:
    """A label that holds no secret, since errors go to the model, and what makes a transport."""
    if isinstance(server, str) and (url := urlsplit(server)).scheme in ("http", "https"):
        if env or cwd:
            raise UsageError("MCPServer: env and cwd are for a command; a URL takes headers")
        return f"the MCP server at {url.netloc.rpartition('@')[2]}", partial(_http, server, headers)
    if isinstance(server, str) or not server:
        raise UsageError('MCPServer takes an http(s) URL, or a command as a list: ["python", "server.py"]')
    if headers:
        raise UsageError("MCPServer: headers are for a URL; a command takes env")
    return f"the MCP server run by {Path(server[0]).name!r}", partial(_stdio, server, env, cwd)


def _stdio(command: Sequence[str | Path], env: Mapping[str, str] | None, cwd: str | Path | None) -> Transport:
    from mcp.client.stdio import StdioServerParameters, stdio_client

    program, *args = map(str, command)
    return stdio_client(StdioServerParameters(command=program, args=args, env=dict(env or {}), cwd=cwd))


@asynccontextmanager
async def _http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Any]:
    from httpx2 import AsyncClient, Limits, Timeout
    from mcp.client.streamable_http import streamable_http_client

    # Each tool has its own timeout, and the worker's slots bound the calls at once.
    timeout, limits = Timeout(30, read=None), Limits(max_connections=None)
    async with (
        AsyncClient(headers=headers, timeout=timeout, limits=limits) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


def _cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"


async def _list_tools(client: "Client") -> dict[str, "types.Tool"]:
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return {each.name: each for page in pages for each in page.tools}


def _valid_names(names: list[str]) -> list[str]:
    """As every provider accepts them. A digest keeps apart those that would come out alike."""
    cleaned = [re.sub(r"^(?![A-Za-z_])", "_", re.sub(r"[^A-Za-z0-9_-]", "_", name)) for name in names]
    return [
        clean
        if len(clean) <= MAX_NAME_CHARS and (clean == name or cleaned.count(clean) == 1)
        else f"{clean[: MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
        for name, clean in zip(names, cleaned, strict=True)
    ]


def _check(schema: dict[str, Any], arguments: dict[str, Any]) -> None:
    from jsonschema.validators import validator_for  # type: ignore[import-untyped]
    from referencing import Registry

    problems = []
    with suppress(Exception):  # a schema that cannot be applied here is left to its server
        validator = validator_for(schema)(schema, registry=Registry())  # which fetches no `$ref`
        problems = [f"{each.json_path}: {each.message}" for each in validator.iter_errors(arguments)]
    if problems:
        raise ToolError(f"invalid arguments: {'; '.join(problems)}")


def _value_of(result: "types.CallToolResult") -> Any:
    """The text that the server wrote for a model, or else its structured result."""
    text = "\n".join(map(_text_of, result.content))
    if result.is_error:
        raise ToolError(text)
    return text or result.structured_content


def _text_of(block: "types.ContentBlock") -> str:
    match block.type:
        case "text":
            return block.text
        case "resource_link":
            return f"[{block.name}: {block.uri}]"
        case "resource":
            return getattr(block.resource, "text", f"[binary resource {block.resource.uri} left out]")
        case _:
            return f"[{block.mime_type} {block.type} left out]"
