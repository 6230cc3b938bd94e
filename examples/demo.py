"""`make demo`: two turns with the agent in shop.py, streamed from a real worker, then its memory job."""

import json
import os
import sys
from uuid import uuid4

from runlane import Client, RunlaneError
from runlane.cli.answer import AnswerView
from runlane.cli.child import Child
from runlane.cli.exits import Exit
from runlane.cli.local_stack import local_stack
from runlane.cli.output import write
from runlane.models import ModelRequest
from runlane.testing import ScriptedModel, call
from runlane.testing.scripted import Piece

QUESTIONS = ["Hello, I'm Ada. Where is order 7?", "Thanks. What did I order again?"]


def script(request: ModelRequest) -> Piece:
    """Stands in for a model. It knows the order only from what the tool or the history tells it."""
    results = [json.loads(each.content) for each in request.messages if each.role == "tool"]
    if not request.tools:  # the memory job
        return "The customer is Ada. Order 7 is a teapot; it has shipped and arrives on Friday."
    if not results:
        return call("find_order", order_id=7)
    if request.messages[-1].role == "tool":
        return f"Hello Ada. Order 7 has {results[0]['status']}, and arrives on {results[0]['arrives']}."
    return f"You ordered {results[0]['item']}."


def converse(client: Client, conversation_id: str) -> None:
    for question in QUESTIONS:
        write(f"\n> {question}\n")
        run, view = client.send("support", question, conversation_id=conversation_id), AnswerView(live=True)
        for event in run.events():
            view.show(event)
        if run.final().type != "completed":
            sys.exit(Exit.RUN_FAILED)


def show_memory(client: Client, conversation_id: str) -> None:
    write("\nThe memory job runs after the turns, as a job of its own. Its notes:\n")
    conversation = client.conversation(conversation_id)
    for job in conversation.active_runs():
        client.get(job.id).result()
    write(f"{conversation.summary().text}\n")


def main() -> None:
    # On a Redis that is in use, the demo must neither take that deployment's work nor leave an agent in it.
    os.environ["RUNLANE_NAMESPACE"] = "runlane-demo"
    os.environ.setdefault("RUNLANE_LOG_LEVEL", "error")
    os.environ.setdefault("RUNLANE_GRACE_SECONDS", "0")
    os.environ.pop("RUNLANE_INTAKE_URL", None)
    with local_stack(ScriptedModel(script, token_delay_seconds=0.04)) as options:
        worker = Child([*options, "examples.shop"])
        try:
            if not worker.has_started(wait_seconds=None):
                sys.exit(1)  # it has said why
            write("Worker: runlane worker examples.shop\n")
            client, conversation_id = Client(), f"demo-{uuid4().hex}"
            converse(client, conversation_id)
            show_memory(client, conversation_id)
            client.forget(conversation_id=conversation_id)
        finally:
            worker.stop()


if __name__ == "__main__":
    try:
        main()
    except RunlaneError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
