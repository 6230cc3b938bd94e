"""Served by test_django.py. Django's settings are global, so only a worker imports this."""

import os
from pathlib import Path

import django
from django.conf import settings
from django.db import connection, models
from django.db.backends.signals import connection_created

from runlane import Agent
from tests.support.models import OBEY

DATABASE = Path(os.environ["PROBE_DIRECTORY"], "shop.sqlite3")
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATABASE}})
django.setup()

opened = []
connection_created.connect(lambda connection, **_: opened.append(connection), weak=False)


class Order(models.Model):
    item = models.TextField()

    class Meta:
        app_label = "shop"


with connection.schema_editor() as editor:
    editor.create_model(Order)
connection.close()


def place(item: str) -> str:
    return Order.objects.create(item=item).item


def missing() -> str:
    return Order.objects.get(item="nothing").item


def items():
    return Order.objects.order_by("item").values_list("item", flat=True)


async def count() -> int:
    return await Order.objects.acount()


async def still_open() -> int:
    return len({each for each in opened if each.connection is not None})


shop = Agent("shop", model=OBEY, tools=[place, missing, items, count, still_open])
