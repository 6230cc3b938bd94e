"""A Celery producer that imports nothing of Runlane's. It evaluates each line of input, and prints JSON."""

import json
import os
import sys

from celery import Celery

broker, backend, namespace = sys.argv[1:]
app = Celery(broker=broker, backend=backend)
app.conf.task_default_queue = f"{namespace}:inbox"
if namespace != "runlane":
    app.conf.update(control_exchange=namespace, event_exchange=f"{namespace}.events")


def send(request, **options):
    return app.send_task("runlane.run", args=[request], queue=f"{namespace}:inbox", **options)


def task(request):
    return app.signature("runlane.run", args=[request], immutable=True)


def outcome(result):
    try:
        return result.get(timeout=20)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


names = {"app": app, "send": send, "task": task, "outcome": outcome}
exec("import celery, datetime, decimal, uuid", names)
answers = os.fdopen(os.dup(1), "w")
for line in sys.stdin:
    print(json.dumps(eval(line, names), default=str), file=answers, flush=True)
    assert not any(name.startswith("runlane") for name in sys.modules)
