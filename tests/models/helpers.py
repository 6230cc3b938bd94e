from dataclasses import dataclass

from runlane_agents.models.base import Finish, ModelRequest, Thought, ToolSchema
from runlane_schemas.messages import Message

WEATHER = ToolSchema(
    "weather",
    "Look the weather up.",
    {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer", "default": 1}}},
)


def user(text, **fields):
    return Message(role="user", content=text, **fields)


def ask(text="Hello?", **fields):
    return ModelRequest([user(text)], **fields)


@dataclass
class Answer:
    deltas: list

    @property
    def text(self):
        return "".join(delta for delta in self.deltas if isinstance(delta, str))

    @property
    def thoughts(self):
        return "".join(delta.text for delta in self.deltas if isinstance(delta, Thought))

    @property
    def finish(self):
        return self.deltas[-1]

    @property
    def calls(self):
        return [(call.name, call.arguments) for call in self.finish.tool_calls]

    def as_history(self):
        """The assistant's message and its tools' results, as they come back from storage."""
        calls, data = list(self.finish.tool_calls), self.finish.provider_data
        said = Message(role="assistant", content=self.text, tool_calls=calls, provider_data=data)
        results = [Message(role="tool", content="sunny", call_id=call.id, name=call.name) for call in calls]
        return [Message.model_validate_json(message.stored()) for message in (said, *results)]


async def answer(client, request=None):
    deltas = [delta async for delta in client.stream(request or ask())]
    assert [delta for delta in deltas if isinstance(delta, Finish)] == deltas[-1:]
    return Answer(deltas)
