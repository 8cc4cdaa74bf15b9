"""JSON logs: a fixed event name, then IDs and counts. Never a body, an address or a secret."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from outboxd.errors import DatabaseError
from outboxd.runtime.log_output import LogOutput

log: FilteringBoundLogger = structlog.get_logger()
_encode = msgspec.json.Encoder(enc_hook=repr).encode


def configure_logs(level: str) -> None:
    output = LogOutput(sys.stdout.buffer)
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: output,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def describe_error(error: BaseException) -> dict[str, object]:
    """Return log fields for an exception. Its text is left out, because it can quote whatever was being handled."""
    if isinstance(error, BaseExceptionGroup):
        return describe_error(error.exceptions[0])
    if isinstance(error, DatabaseError):
        return {"error": type(error).__name__, "cause": error.cause}
    cause = getattr(error, "orig", error)
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "error": type(cause).__name__,
        "stack": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    }


def _render(_: object, level: str, fields: EventDict) -> bytes:
    return _encode({"time": datetime.now(UTC), "level": level, "event": fields.pop("event"), **fields})


class _LibraryHandler(logging.Handler):
    """Logs libraries' warnings as templates, without their arguments."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        template = str(record.msg).partition("\n")[0] if isinstance(record.msg, str) else type(record.msg).__name__
        details = describe_error(error) if error else {}
        log.log(record.levelno, "library.warning", logger=record.name, template=template, **details)
