"""Turns an OpenAI chat request into a run: the last message is its input, the others its history."""

import binascii
import re
from base64 import b64decode
from typing import Any, Literal

from pydantic import BaseModel, Field

from runlane.client.asynchronous import AsyncClient
from runlane.client.run import AsyncRun
from runlane_schemas.errors import Refused
from runlane_schemas.ids import ID_PATTERN, digest, new_id
from runlane_schemas.messages import Message
from runlane_schemas.requests import read_json
from runlane_schemas.runs import AgentInfo

_DATA_URL = re.compile(r"data:(image/[\w.+-]+)(?:;[\w-]+=[^;,]*)*;base64,", re.IGNORECASE)
_MEDIA_TYPE_ALIASES = {"image/jpg": "image/jpeg"}


class ImageUrl(BaseModel):
    url: str


class ContentPart(BaseModel):
    type: Literal["text", "refusal", "image_url"]
    text: str = ""
    refusal: str | None = None
    image_url: ImageUrl | None = None


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(filter(None, (part.text or part.refusal for part in self.content)))
        return self.content or ""

    @property
    def image_urls(self) -> list[str]:
        parts = self.content if isinstance(self.content, list) else []
        if any(part.type == "image_url" and not part.image_url for part in parts):
            raise Refused('messages: an image part needs "image_url": {"url": ...}')
        return [part.image_url.url for part in parts if part.image_url]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: the agent decides those."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=10_000)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = None
    metadata: dict[str, Any] | None = None

    @property
    def user_id(self) -> str | None:
        """Front ends put display names here, which an id cannot hold."""
        if not self.user:
            return None
        return self.user if re.fullmatch(ID_PATTERN, self.user) else digest(self.user)


def may_be_text(schema: dict[str, Any]) -> bool:
    if "anyOf" in schema:
        return any(map(may_be_text, schema["anyOf"]))
    return schema.get("type", "string") == "string" and not schema.keys() & {"$ref", "oneOf"}


async def start_run(client: AsyncClient, agent: AgentInfo, chat: ChatRequest) -> AsyncRun:
    *earlier, last = chat.messages
    if last.role != "user":
        raise Refused("messages: the last one must be the user's")
    input, user_id = _input(agent, last.text), chat.user_id
    files = await _upload_images(client, agent, last, user_id)
    history = []
    for message in earlier:
        images = await _upload_images(client, agent, message, user_id)
        if message.role not in ("tool", "function") and (message.text or images):
            role = "system" if message.role == "developer" else message.role
            history.append(Message(role=role, content=message.text, files=images))
    conversation_id = f"chat-{new_id()}" if history else None
    if conversation_id:
        await client.conversation(conversation_id, user_id=user_id).add(history, temporary=True)
    return await client.send(
        agent.key,
        input,
        conversation_id=conversation_id,
        user_id=user_id,
        files=files,
        metadata=chat.metadata or {},
    )


def _input(agent: AgentInfo, text: str) -> Any:
    if may_be_text(agent.input_schema):
        return text
    try:
        return read_json(text.encode())
    except Refused as error:
        raise Refused(f"messages: the agent {agent.key!r} takes JSON as its input, and {error}") from None


async def _upload_images(
    client: AsyncClient, agent: AgentInfo, message: ChatMessage, user_id: str | None
) -> list[str]:
    ids = []
    for url in message.image_urls:
        if not agent.accepts_files:
            raise Refused(f"messages: the agent {agent.key!r} does not accept images")
        if not (head := _DATA_URL.match(url)):
            raise Refused("messages: send an image as a base64 `data:` URL; the gateway fetches nothing")
        try:
            data = b64decode(url[head.end() :].encode(), validate=True)
        except binascii.Error:
            raise Refused("messages: an image is not valid base64") from None
        written = head[1].lower()
        media_type = _MEDIA_TYPE_ALIASES.get(written, written)
        ids.append((await client.upload(data, "image", media_type=media_type, user_id=user_id)).id)
    return ids
