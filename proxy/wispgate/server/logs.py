"""Sets up the command's logging: JSON lines on standard output, or aligned text on a terminal."""

import logging
import sys
import time
from functools import partial
from typing import IO, Any, cast

import msgspec
import structlog

from wispgate.core.sanitize import Secrets, escape_unprintable
from wispgate.core.units import iso_time
from wispgate.log_scrubber import scrub_line

# The gateway leaves a failed stream unfinished on purpose, and answers nobody who has left.
_EXPECTED_MESSAGES = ("ASGI callable returned without",)
# The MCP SDK quotes whole messages, which may hold a user's token. We report failures in our own words.
_SILENCED_LOGGERS = ("client", "mcp.client", "mcp.server", "mcp.shared")


class _LibraryLogHandler(logging.Handler):
    """Passes libraries' records from `logging` on to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        if not str(record.msg).startswith(_EXPECTED_MESSAGES):
            structlog.get_logger().log(
                record.levelno, "library", source=record.name, message=self.format(record)
            )


class _LossyStream:
    """Drops what a full disk or a closed pipe or terminal refuses: no request should fail for its log."""

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream

    def write(self, line: str | bytes) -> None:
        try:
            self._stream.write(line)
            self._stream.flush()
        except OSError:
            pass

    def flush(self) -> None:
        pass


def configure(secrets: Secrets, **on_every_line: object) -> None:
    """Set up a server's log."""
    processors: list[Any] = [structlog.processors.add_log_level, partial(scrub_line, secrets)]
    if on_every_line:
        processors.append(lambda _, __, line: line | on_every_line)
    if sys.stdout.isatty():
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=8, sort_keys=False)
        timestamper = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        processors += [timestamper, _escape_for_terminal, renderer]
        factory: Any = structlog.WriteLoggerFactory(cast(Any, _LossyStream(sys.stdout)))
    else:
        encode = msgspec.json.Encoder(enc_hook=str).encode
        processors += [_add_timestamp, lambda _, __, line: encode(line)]
        factory = structlog.BytesLoggerFactory(cast(Any, _LossyStream(sys.stdout.buffer)))
    structlog.configure(processors, logger_factory=factory, cache_logger_on_first_use=True)
    logging.root.addHandler(_LibraryLogHandler(logging.WARNING))
    silence_libraries()


def configure_for_a_command(secrets: Secrets) -> None:
    """Log only what has gone wrong, and on standard error."""
    renderer = structlog.dev.ConsoleRenderer(pad_event_to=8, sort_keys=False, colors=False)
    structlog.configure(
        [structlog.processors.add_log_level, partial(scrub_line, secrets), _escape_for_terminal, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.root.addHandler(_LibraryLogHandler(logging.WARNING))
    silence_libraries()


def silence_libraries() -> None:
    """Switch off the libraries' loggers that could leak a secret."""
    for name in _SILENCED_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def _add_timestamp(logger: Any, level: str, line: Any) -> Any:
    line["timestamp"] = iso_time(time.time())
    return line


def _escape_for_terminal(logger: Any, level: str, line: Any) -> Any:
    return {
        name: "\n".join(map(escape_unprintable, value.split("\n"))) if isinstance(value, str) else value
        for name, value in line.items()
    }
