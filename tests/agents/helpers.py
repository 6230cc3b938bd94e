"""What the tests of the agent layer share."""

from typing import Any

import pytest
from typing_extensions import TypeVar

from runlane import BaseAgent, RunFailed
from runlane.testing import ScriptedModel
from tests.support.models import of_type


def _mirror(request):
    return {
        "system": request.system,
        "messages": [[message.role, message.content] for message in request.messages],
        "tools": {each.name: [each.description, each.parameters] for each in request.tools},
        "options": request.options.model_dump(exclude_defaults=True),
        "images": [[image.media_type, image.data.hex()] for image in request.images.values()],
    }


MIRROR = ScriptedModel(_mirror)
"""Answers with what it was sent, as JSON."""


In, Out = TypeVar("In", default=str), TypeVar("Out", default=Any)


class CodeOnly(BaseAgent[In, Out]):
    """For agents that call no model."""

    model = ScriptedModel([])


def failure(run):
    with pytest.raises(RunFailed) as raised:
        run.result(timeout=30)
    return raised.value.error


def progress(run):
    return [event.data for event in of_type(run.events(), "progress")]
