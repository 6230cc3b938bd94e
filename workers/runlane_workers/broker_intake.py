"""Takes requests and commands from RabbitMQ, in order, and acknowledges them once the store has them."""

import asyncio
import re
import ssl
import struct
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import wait
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import kombu
import structlog
from amqp.exceptions import FrameSyntaxError, NotFound, ResourceLocked
from amqp.method_framing import frame_handler

from runlane_schemas.errors import RunlaneError, UsageError
from runlane_schemas.ids import ID_PATTERN, TRACEPARENT_PATTERN, digest
from runlane_workers.celery_messages import envelope_of
from runlane_workers.intake import MAX_ENVELOPE_BYTES, Incoming
from runlane_workers.store.batcher import MAX_BYTES, Op, op, present
from runlane_workers.worker import Worker

log = structlog.get_logger("runlane")

MAX_MESSAGES = 64
HEARTBEAT_SECONDS = 10
PAUSE_SECONDS = 0.25
GATHER_SECONDS = 0.001
LEAVE_SECONDS = 2

_CONTENT_HEADER, _BEFORE_PROPERTIES = 2, 12  # a type of AMQP frame, and an offset into it


class Broker:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # An "@" further on means that part of the password would be read, and logged, as the address.
            has_stray_at = url.count("@") > parts.netloc.count("@")
            if parts.scheme not in ("amqp", "amqps") or not parts.hostname or has_stray_at:
                raise ValueError
            self.label = f"{parts.hostname}:{parts.port or (5671 if parts.scheme == 'amqps' else 5672)}"
        except ValueError:
            raise UsageError(
                "RUNLANE_INTAKE_URL must look like amqp://user:password@host:5672/vhost, percent-encoded"
            ) from None
        self._url = url
        # Left to itself, kombu accepts any certificate.
        verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname}
        self._tls: Any = parts.scheme == "amqps" and verified

    def connection(self) -> Any:
        options = {"frame_handler": _tolerant_frame_handler, "write_timeout": HEARTBEAT_SECONDS}
        return kombu.Connection(
            self._url, ssl=self._tls, heartbeat=HEARTBEAT_SECONDS, transport_options=options
        )


@asynccontextmanager
async def broker_intake(broker: Broker, worker: Worker) -> AsyncIterator[None]:
    intake = _Intake(broker, worker)
    thread = threading.Thread(target=intake.take_forever, name="runlane-intake", daemon=True)
    thread.start()
    try:
        yield
    finally:
        intake.is_closed = True
        await asyncio.to_thread(thread.join, LEAVE_SECONDS)


class _Intake:
    """Runs in a thread of its own, since kombu blocks."""

    def __init__(self, broker: Broker, worker: Worker) -> None:
        self.is_closed = False
        self._broker, self._worker, self._loop = broker, worker, asyncio.get_running_loop()
        self._queue = worker.batcher.key("inbox")
        self._connection: Any = None
        self._arrived: list[Any] = []
        self._state = ""

    @property
    def _is_wanted(self) -> bool:
        return not self.is_closed and not self._worker.stopping.is_set()

    def take_forever(self) -> None:
        failures = 0
        while self._is_wanted:
            self._connection, self._arrived = self._broker.connection(), []
            try:
                self._connection.ensure_connection(max_retries=0)
                failures = 0
                self._take(self._wait_for_turn())
                self._connection.release()
            except Exception as error:  # whatever it was, the broker keeps what is unacknowledged
                self._report(log.warning, "cannot use the broker; trying until it works", error=repr(error))
                self._connection.collect()
                failures += 1
                time.sleep(PAUSE_SECONDS * min(failures, 8))

    def _wait_for_turn(self) -> Any:
        """One worker reads at a time, to keep the order. It is the one that owns an exclusive queue.

        `x-single-active-consumer` would do the same, but then a producer's plain declaration would fail.
        """
        channel = self._connection.channel()
        while self._is_wanted:
            try:
                # Once the last reader is gone, what it left unacknowledged is back at the head.
                if channel.queue_declare(self._queue, passive=True).consumer_count == 0:
                    channel.queue_declare(f"{self._queue}:reader", exclusive=True)
                    if channel.queue_declare(self._queue, passive=True).consumer_count == 0:
                        break
            except NotFound:  # a queue that exists is left as it is, whatever its type and arguments
                channel.queue_declare(self._queue, durable=True, auto_delete=False)
                continue
            except ResourceLocked:
                pass
            self._report(log.info, "standing by, as the broker's queue has a reader")
            self._listen(PAUSE_SECONDS)
        return channel

    def _take(self, channel: Any) -> None:
        if not self._is_wanted:
            return
        channel.auto_decode = False
        channel.basic_qos(0, 2 * MAX_MESSAGES, False)
        channel.basic_consume(self._queue, callback=self._arrived.append)
        while self._is_wanted:
            if not self._arrived:
                self._report(log.info, "reading the broker's queue")
                self._listen(PAUSE_SECONDS)
            elif (batch := self._gather()) and self._store(batch):
                channel.basic_ack(batch[-1].delivery_tag, multiple=True)
                del self._arrived[: len(batch)]

    def _gather(self) -> list[Any]:
        while len(self._arrived) < MAX_MESSAGES and self._listen(GATHER_SECONDS):
            pass
        batch: list[Any] = []
        room = MAX_BYTES
        for message in self._arrived[:MAX_MESSAGES]:
            if room > 0:
                batch.append(message)
                room -= len(message.body)
        return batch

    def _store(self, batch: list[Any]) -> bool:
        deliveries = op("deliver_all", deliveries=[_delivery(message) for message in batch])
        stored = asyncio.run_coroutine_threadsafe(self._write(deliveries), self._loop)
        while not wait([stored], PAUSE_SECONDS).done:  # Redis is away, and the broker must not think we are
            if self.is_closed:
                return False
            self._listen(GATHER_SECONDS)
        try:
            codes = stored.result()["codes"]
        except RunlaneError as error:
            self._report(log.warning, "leaving messages with the broker", error=str(error))
            self._listen(GATHER_SECONDS)
            time.sleep(PAUSE_SECONDS)
            return False
        for code in codes:
            log.warning("refused a message", code=code)
        return True

    async def _write(self, deliveries: Op) -> Any:
        self._worker.runner.wake()  # so that a claim follows at once
        return await self._worker.batcher.write(deliveries)

    def _listen(self, seconds: float) -> bool:
        """Keep the connection alive, and say whether anything came."""
        self._connection.heartbeat_check()
        with suppress(TimeoutError):
            self._connection.drain_events(timeout=seconds)
            return True
        return False

    def _report(self, emit: Callable[..., object], state: str, **about: str) -> None:
        if state != self._state:
            self._state = state
            emit(state, broker=self._broker.label, queue=self._queue, **about)


class _WithDefaults(Incoming):
    """A request takes from the message's properties the fields that it leaves out."""

    def __init__(self, raw: bytes, defaults: dict[str, Any]) -> None:
        super().__init__(raw)
        self._defaults = defaults

    def read(self) -> Any:
        data = super().read()
        if isinstance(data, dict) and "op" not in data:
            data |= {name: value for name, value in self._defaults.items() if data.get(name) is None}
        return data


def _delivery(message: Any) -> Op:
    raw, headers = bytes(message.body or b""), message.headers or {}
    if "task" in headers and "id" in headers:  # in one piece, so that its dead letter can be sent again
        raw = envelope_of(headers, message.properties.get("content_type"), raw)
    message_id, traceparent = message.properties.get("message_id"), headers.get("traceparent")
    if message_id and not re.fullmatch(ID_PATTERN, message_id):
        message_id = digest(ascii(message_id))
    is_trace = isinstance(traceparent, str) and re.fullmatch(TRACEPARENT_PATTERN, traceparent)
    defaults = present(id=message_id or None, traceparent=traceparent if is_trace else None)
    text = raw[:MAX_ENVELOPE_BYTES].decode(errors="backslashreplace")
    return {"raw": text, **_WithDefaults(raw, defaults).delivery()}


def _tolerant_frame_handler(connection: Any, callback: Any) -> Callable[[Any], Any]:
    """Drops properties that py-amqp cannot decode. It would raise, again on every redelivery."""
    handle = frame_handler(connection, callback)

    def on_frame(frame: Any) -> Any:
        kind, channel, payload = frame
        try:
            return handle(frame)
        except (ValueError, ArithmeticError, OSError, RecursionError, struct.error, FrameSyntaxError):
            if kind != _CONTENT_HEADER:
                raise
            return handle((kind, channel, payload[:_BEFORE_PROPERTIES] + b"\0\0"))

    return on_frame
