"""Taskiq on Redis streams. It picks up uvloop and hiredis by itself."""

from taskiq_redis import RedisStreamBroker

from bench.contestants.async_turn import run_turn
from bench.contestants.glue import REDIS_URL

# The group reads from the start, because the warm-up request may be sent before it exists.
broker = RedisStreamBroker(REDIS_URL, consumer_id="0", socket_timeout=None)
broker.register_task(run_turn, task_name="turn")
