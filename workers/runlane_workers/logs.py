"""Structured logs on standard error: JSON lines, or plain lines on a terminal."""

import logging
import sys
from typing import Any

import structlog
from pydantic_core import to_json


def configure_logs(level: str) -> None:
    """Tracebacks show no local variables, since those hold prompts and keys."""
    annotate: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render: Any = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else _json_line
    )
    structlog.configure(
        processors=[*annotate, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries' info and debug lines quote URLs and request bodies, so only their warnings pass.
    handler = logging.StreamHandler()
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=annotate, processors=[strip, render])
    )
    logging.basicConfig(
        handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True
    )


def _json_line(logger: object, method: str, event: dict[str, Any]) -> str:
    if "exception" in event:
        event["exception"] = event["exception"].encode(errors="backslashreplace").decode()
    return to_json(event, fallback=repr).decode()
