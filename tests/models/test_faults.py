"""What every client does with a server that fails."""

import socket
import traceback

import pytest

from runlane.testing.scripted import Reply
from runlane_agents.models.base import (
    ContextOverflow,
    ModelError,
    ModelUnavailable,
    QuotaExceeded,
    RateLimited,
)
from tests.models.helpers import answer
from tests.models.mocks.server import DROP, Raw


async def failure(server, reply, kind):
    server.will(reply)
    with pytest.raises(kind) as caught:
        await answer(server.client)
    assert type(caught.value) is kind
    assert len(server.bodies) == 1, "the client made more than one try"
    return caught.value


def unfinished(server):
    return server.protocol.stream(Reply("Half an answer"))[:-1]


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, ModelError),
        (404, ModelError),
        (408, ModelUnavailable),
        (500, ModelUnavailable),
        (529, ModelUnavailable),
    ],
)
async def test_a_status_says_whether_to_try_again(server, status, kind):
    error = await failure(server, server.protocol.error(status, "Their reason"), kind)
    assert str(error).endswith(f"m: HTTP {status}: Their reason")


@pytest.mark.parametrize("seconds", [7, 3 * 86400])
async def test_a_rate_limit_carries_its_delay(server, seconds):
    error = await failure(server, server.protocol.rate_limit(seconds), RateLimited)
    assert error.retry_after_seconds == seconds


async def test_spent_quota_is_final(server):
    await failure(server, server.protocol.no_quota(), QuotaExceeded)


async def test_context_overflow_is_told_apart(server):
    await failure(server, server.protocol.overflow(), ContextOverflow)


async def test_a_gateways_page_is_cut_to_one_short_line(server):
    page = Raw([b"<html>\nBad gateway\n" + b"x" * 200_000], 502, {"Content-Type": "text/html"})
    message = str(await failure(server, page, ModelUnavailable))
    assert "Bad gateway" in message and "\n" not in message and len(message) < 700


async def test_an_error_inside_a_stream_is_raised(server):
    stream = Raw([*unfinished(server), server.protocol.overloaded_event])
    assert "Overloaded" in str(await failure(server, stream, ModelUnavailable))


@pytest.mark.parametrize(
    "end",
    [[], [DROP], [b'data: {"cut'], [b"data: <html>\n\n"], [b"data: 5\n\n"]],
    ids=["ended", "dropped", "cut", "not JSON", "not an object"],
)
async def test_a_stream_with_no_finish_is_a_fault_and_never_an_answer(server, end):
    await failure(server, Raw([*unfinished(server), *end]), ModelUnavailable)


async def test_a_server_that_is_down_is_a_passing_fault(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ModelUnavailable, match="onnect"):
            await answer(server.connect(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}"))


async def test_a_key_that_the_server_quotes_is_kept_out_of_the_error(server):
    client = server.connect(api_key="wrong-key-12345")
    with pytest.raises(ModelError, match="Incorrect API key") as caught:
        await answer(client)
    assert "wrong-key" not in "".join(traceback.format_exception(caught.value))
