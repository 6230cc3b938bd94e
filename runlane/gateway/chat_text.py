"""Turns chunks that may be taken back into text that may not."""

import math

from runlane.gateway.chat_request import may_be_text
from runlane.gateway.errors import GatewayError
from runlane_schemas.runs import AgentInfo

PREAMBLE_CHARS = 400


class OneWayText:
    """Lets out only text that continues what is already out, so a step that starts again repeats nothing."""

    def __init__(self, agent: AgentInfo) -> None:
        self._steps: dict[str, str] = {}
        self._sent = ""
        # "Let me look that up" is no part of the result, and only a later tool call gives it away.
        self._hold_chars: float = PREAMBLE_CHARS if agent.tools or agent.accepts_files else 0
        if not may_be_text(agent.output_schema):
            self._hold_chars = math.inf

    def chunk(self, step: str, text: str) -> str:
        """What can be sent now."""
        draft = self._steps[step] = self._steps.get(step, "") + text
        if len(draft) <= self._hold_chars or not draft.startswith(self._sent):
            return ""
        new, self._sent = draft[len(self._sent) :], draft
        return new

    def reset(self, step: str) -> None:
        self._steps.pop(step, None)

    def rest_of(self, result: str) -> str:
        """What completes the text sent. White space that the agent trimmed off is not a difference."""
        for sent in (self._sent, self._sent.lstrip()):
            if result.startswith(sent):
                return result[len(sent) :]
        if self._sent.strip() == result.strip():
            return ""
        raise GatewayError("the agent's result differs from the text already sent", "answer_changed")
