"""The client's methods for operators: status, the catalogue, presets and dead letters."""

from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from runlane.client.connection import Connection
from runlane.client.run import run_info
from runlane_schemas.errors import Refused, did_you_mean, explain
from runlane_schemas.events import EVENTS, Waiting
from runlane_schemas.ids import new_id
from runlane_schemas.reports import DeadLetter, RunInfo, Status
from runlane_schemas.requests import Request, read_json, validate
from runlane_schemas.runs import AgentInfo, Preset
from runlane_workers.intake import Incoming
from runlane_workers.store import ops
from runlane_workers.store.batcher import op


class Operations:
    _connection: Connection

    async def status(self) -> Status:
        status = await self._connection.batcher.read("status")
        workers = [each | from_json(each["info"]) for each in status["workers"]]
        return Status.model_validate(status | {"workers": workers, "queues": list(status["queues"])})

    async def runs(self, limit: int = 50) -> list[RunInfo]:
        """The newest runs, of the last 1,000."""
        return [run_info(each) for each in await self._connection.batcher.read("runs", count=max(limit, 1))]

    async def approvals(self, limit: int = 100) -> list[Waiting]:
        """The tool calls that wait for an answer, oldest first."""
        events = await self._connection.batcher.read("approvals", count=max(limit, 1))
        return [cast(Waiting, EVENTS.validate_json(each)) for each in events]

    async def agents(self) -> list[AgentInfo]:
        """Every agent that a worker has served, and every preset."""
        catalogue = await self._connection.batcher.read("catalogue")
        agents = {
            key: AgentInfo.model_validate_json(each) for key, each in (catalogue["agents"] or {}).items()
        }
        for key, each in (catalogue["presets"] or {}).items():
            preset = Preset.model_validate_json(each)
            base = agents[preset.agent]
            own = {
                "key": key,
                "name": key,
                "description": preset.description or base.description,
                "preset": preset,
            }
            agents.setdefault(key, base.model_copy(update=own))
        return [agents[key] for key in sorted(agents)]

    async def save_preset(
        self,
        key: str,
        agent: str,
        *,
        settings: dict[str, Any] | None = None,
        prompt_input: dict[str, Any] | None = None,
        description: str = "",
    ) -> None:
        """Save an agent and values for any of its fields under a new key, which requests can use at once."""
        fields = {
            "agent": agent,
            "settings": settings or {},
            "prompt_input": prompt_input or {},
            "description": description,
        }
        try:
            Request(agent=key, input=None)
            preset = Preset.model_validate(read_json(to_json(fields, by_alias=True)))
        except ValidationError as error:
            raise Refused(explain(error, under="preset")) from None
        served = {each.key: each for each in await self.agents() if each.preset is None}
        if key in served:
            raise Refused(f"{key!r} is an agent's own key; give the preset another")
        if agent not in served:
            raise Refused(
                f"no worker has served {agent[:100]!r}{did_you_mean(agent, served)}", "unknown_agent"
            )
        _check_values(preset.settings, served[agent].settings_schema, "settings")
        _check_values(preset.prompt_input, served[agent].prompt_input_schema, "prompt_input")
        await self._connection.batcher.write(op("save_preset", key=key, preset=preset.model_dump_json()))

    async def delete_preset(self, key: str) -> None:
        await self._connection.batcher.write(op("delete_preset", key=key))

    async def dead_letters(self, limit: int = 100) -> list[DeadLetter]:
        """Refused messages of the last seven days, newest first."""
        letters = await self._connection.batcher.read("dead_letters", count=max(limit, 1))
        return [DeadLetter.model_validate_json(each) for each in letters]

    async def dead_letter(self, id: str) -> tuple[DeadLetter, bytes]:
        """A dead letter, and the message as it came."""
        info, raw = await self._connection.call("HMGET", f"dead:{id}", "info", "raw")
        if info is None:
            raise Refused(f"there is no dead letter {id[:100]!r}", "not_found")
        return DeadLetter.model_validate_json(info), raw

    async def requeue(self, id: str, corrected: bytes | None = None) -> str | None:
        """Send a dead letter's message again, or a corrected one, and drop the letter.

        Returns a request's run id, which is a new one if its own is taken.
        """
        batcher, (_, raw) = self._connection.batcher, await self.dead_letter(id)
        message = validate(Incoming(raw if corrected is None else corrected).read())
        if isinstance(message, Request) and message.id and await batcher.read("runs", ids=[message.id]):
            message.id = new_id()
        await batcher.write(ops.for_message(message))
        await self.drop_dead_letter(id)
        return getattr(message, "id", None)

    async def drop_dead_letter(self, id: str) -> None:
        await self._connection.batcher.write(op("drop_dead_letter", id=id))


def _check_values(values: dict[str, Any], schema: dict[str, Any], under: str) -> None:
    """Only a worker has the model that checks the values themselves, which it does for each run."""
    fields = schema.get("properties", {})
    for name in values.keys() - fields.keys():
        raise Refused(f"unknown field '{under}.{name[:100]}'{did_you_mean(name, fields)}")
