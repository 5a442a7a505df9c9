"""Log lines on standard output: JSON, or aligned text on a terminal."""

import logging
import sys
import time
from typing import IO, Any

import msgspec
import structlog

from wispgate.core.printable import printable
from wispgate.core.secrets import Secrets
from wispgate.core.units import iso_time
from wispgate.log_scrubber import Scrubber

# The gateway leaves a failed stream unfinished on purpose, and answers nobody who has left.
_EXPECTED = ("ASGI callable returned without",)


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not str(record.msg).startswith(_EXPECTED):
            structlog.get_logger().log(
                record.levelno, "library", source=record.name, message=self.format(record)
            )


class _Lossy:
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


def configure(secrets: Secrets, **on_every_line: object) -> Scrubber:
    scrubber = Scrubber(secrets)
    shared: list[Any] = [structlog.processors.add_log_level, scrubber]
    if on_every_line:
        shared.append(lambda _, __, line: line | on_every_line)
    factory: Any
    output: Any = _Lossy(sys.stdout if sys.stdout.isatty() else sys.stdout.buffer)
    if sys.stdout.isatty():
        shared += [structlog.processors.TimeStamper("%H:%M:%S", utc=False), _for_a_terminal]
        renderer: Any = structlog.dev.ConsoleRenderer(pad_event_to=8, sort_keys=False)
        factory = structlog.WriteLoggerFactory(output)
    else:
        shared.append(_timestamped)
        encode = msgspec.json.Encoder(enc_hook=str).encode
        renderer, factory = (lambda _, __, line: encode(line)), structlog.BytesLoggerFactory(output)
    structlog.configure([*shared, renderer], logger_factory=factory, cache_logger_on_first_use=True)
    logging.root.addHandler(_LibraryLogs(logging.WARNING))
    return scrubber


def configure_for_a_command(secrets: Secrets) -> Scrubber:
    """Only what has gone wrong, and on standard error."""
    scrubber = Scrubber(secrets)
    renderer = structlog.dev.ConsoleRenderer(pad_event_to=8, sort_keys=False, colors=False)
    structlog.configure(
        [structlog.processors.add_log_level, scrubber, _for_a_terminal, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.root.addHandler(_LibraryLogs(logging.WARNING))
    return scrubber


def _timestamped(logger: Any, level: str, line: Any) -> Any:
    line["timestamp"] = iso_time(time.time())
    return line


def _for_a_terminal(logger: Any, level: str, line: Any) -> Any:
    return {
        name: "\n".join(map(printable, value.split("\n"))) if isinstance(value, str) else value
        for name, value in line.items()
    }
