"""Keeps known secrets out of log lines."""

from typing import Any

import structlog

from wispgate.core.sanitize import Secrets

# These hold what other code wrote.
_QUOTING_FIELDS = ("exception", "message", "cause")


def scrub_line(secrets: Secrets, logger: Any, level: str, line: Any) -> Any:
    """Mask the secrets in one line. With `secrets` bound, this is a structlog processor."""
    if "exc_info" in line:
        line = structlog.processors.format_exc_info(logger, level, line)
    for name in _QUOTING_FIELDS:
        if isinstance(text := line.get(name), str):
            line[name] = secrets.scrub(text)
    return line
