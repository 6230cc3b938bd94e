"""Scripted models that many tests share."""

import json

from runlane import Answer
from runlane.testing import ScriptedModel, call


def _echo(request):
    return f"you said {request.messages[-1].content}"


def _obey(request):
    """A user message of `[["tool", {arguments}], ...]` makes those calls; the answer lists their results."""
    last = request.messages[-1]
    if last.role == "user":
        return [call(name, **arguments) for name, arguments in json.loads(last.content.partition("\n")[0])]
    results = []
    for message in reversed(request.messages):
        if message.role != "tool":
            break
        results.insert(0, message.content)
    return " | ".join(results)


ECHO = ScriptedModel(_echo)
OBEY = ScriptedModel(_obey)


def calls(*pairs):
    """The input that makes `OBEY` call these tools, each a name or a name and its arguments."""
    return json.dumps([[pair, {}] if isinstance(pair, str) else pair for pair in pairs])


def text_of(events):
    answer = Answer()
    for event in events:
        answer.add(event)
    return answer.text


def of_type(events, type):
    return [event for event in events if event.type == type]


def first(run, type, **fields):
    """Wait for the run's first such event."""
    return next(
        e for e in run.events() if e.type == type and all(getattr(e, k) == v for k, v in fields.items())
    )
