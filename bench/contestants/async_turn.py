"""A turn on asyncio, for Taskiq and the floor: `AsyncOpenAI` on aiohttp, and one PUBLISH a chunk."""

from openai import AsyncOpenAI, DefaultAioHttpClient
from redis.asyncio import BlockingConnectionPool, Redis

from bench.contestants.glue import HTTP_LIMITS, REDIS_URL, Turn
from bench.contestants.workload import HISTORY_MESSAGES

# Without a socket timeout, redis-py sets no timer for each command.
redis = Redis.from_pool(
    BlockingConnectionPool.from_url(REDIS_URL, max_connections=1000, timeout=None, socket_timeout=None)
)
model = AsyncOpenAI(http_client=DefaultAioHttpClient(limits=HTTP_LIMITS))


async def run_turn(request: dict[str, str]) -> None:
    turn = Turn(request)
    if turn.history_key:
        turn.recall(await redis.lrange(turn.history_key, -HISTORY_MESSAGES, -1))
    while not turn.answered:
        async for chunk in await model.chat.completions.create(**turn.model_call()):
            if event := turn.take(chunk):
                await redis.publish(turn.channel, event)
        turn.end_model_call()
    if turn.history_key:
        await redis.rpush(turn.history_key, *turn.new_messages())
    await redis.publish(turn.channel, turn.result())
