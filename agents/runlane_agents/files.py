"""`ctx.files`: the files sent with this request or with the turns in its window."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from runlane_agents import threads
from runlane_agents.models.base import Image
from runlane_agents.recall import page_of, paged_parameters
from runlane_agents.tools import Tool
from runlane_schemas.errors import ToolError, UsageError
from runlane_schemas.messages import FileInfo, Message

if TYPE_CHECKING:
    from runlane_agents.attempt import Attempt
    from runlane_agents.context import Context

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Files:
    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self._texts: dict[str, str] = {}

    async def list(self) -> Sequence[FileInfo]:
        earlier = [file_id for message in self._attempt.ctx.history for file_id in message.files]
        ids = dict.fromkeys([*earlier, *self._attempt.run.assignment.files])
        return [info for file_id in ids if (info := await self._attempt.host.file_info(file_id))]

    async def read_bytes(self, file_id: str) -> bytes:
        await self._info(file_id)
        return await self._attempt.host.file_data(file_id)

    async def read_text(self, file_id: str) -> str:
        """The text of a UTF-8 or PDF file."""
        if file_id not in self._texts:
            info, data = await self._info(file_id), await self._attempt.host.file_data(file_id)
            try:
                is_pdf = info.media_type == "application/pdf"
                text = await threads.call(_pdf_text, data) if is_pdf else _plain_text(data)
            except UnicodeDecodeError:
                raise ToolError(f"{info.name} is neither UTF-8 text nor a PDF") from None
            self._texts[file_id] = text
        return self._texts[file_id]

    async def attach(self, messages: Sequence[Message]) -> tuple[Sequence[Message], dict[str, Image]]:
        """Load the messages' images, and name their other files in the text so that tools can read them."""
        host, images, result = self._attempt.host, {}, []
        for message in messages:
            notes = ""
            for file_id in message.files:
                if (info := await host.file_info(file_id)) and info.media_type in IMAGE_TYPES:
                    images[file_id] = Image(info.media_type, await host.file_data(file_id))
                elif info:
                    notes += f"\n[Attached file {info.name!r}, file_id {file_id}]"
            result.append(
                message.model_copy(update={"content": message.content + notes}) if notes else message
            )
        return result, images

    async def _info(self, file_id: str) -> FileInfo:
        # Only in a conversation can a file be older than the window; elsewhere it must have been sent.
        asked = self._attempt.run.assignment
        in_reach = file_id in asked.files or asked.conversation_id is not None
        if not in_reach or (info := await self._attempt.host.file_info(file_id)) is None:
            raise ToolError(f"there is no file {file_id[:200]!r}")
        return info


def _plain_text(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()


def _pdf_text(data: bytes) -> str:
    try:
        from pypdf import PdfReader
    except ImportError:
        raise UsageError("reading a PDF needs `pip install 'runlane[pdf]'`") from None
    return "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)


async def _list_files(ctx: "Context", arguments: dict[str, Any]) -> Sequence[FileInfo]:
    return await ctx.files.list()


async def _read_file(ctx: "Context", arguments: dict[str, Any]) -> str:
    return page_of(await ctx.files.read_text(str(arguments.get("file_id"))), arguments.get("offset", 0))


FILE_TOOLS = {
    "list_files": Tool(
        "list_files", "List the attached files.", {"type": "object", "properties": {}}, _list_files
    ),
    "read_file": Tool(
        "read_file", "Read an attached text or PDF file.", paged_parameters("file_id"), _read_file
    ),
}
