"""Stock Celery on Redis, for its threads and gevent pools: `OpenAI`, and one PUBLISH a chunk."""

from celery import Celery
from openai import DefaultHttpxClient, OpenAI
from redis import BlockingConnectionPool, Redis

from bench.contestants.glue import HTTP_LIMITS, REDIS_URL, Turn
from bench.contestants.workload import HISTORY_MESSAGES

app = Celery("bench", broker=REDIS_URL)
redis = Redis.from_pool(
    BlockingConnectionPool.from_url(REDIS_URL, max_connections=1000, timeout=None, socket_timeout=None)
)
model = OpenAI(http_client=DefaultHttpxClient(limits=HTTP_LIMITS))


@app.task(name="turn", ignore_result=True)
def run_turn(request: dict[str, str]) -> None:
    turn = Turn(request)
    if turn.history_key:
        turn.recall(redis.lrange(turn.history_key, -HISTORY_MESSAGES, -1))
    while not turn.answered:
        for chunk in model.chat.completions.create(**turn.model_call()):
            if event := turn.take(chunk):
                redis.publish(turn.channel, event)
        turn.end_model_call()
    if turn.history_key:
        redis.rpush(turn.history_key, *turn.new_messages())
    redis.publish(turn.channel, turn.result())
