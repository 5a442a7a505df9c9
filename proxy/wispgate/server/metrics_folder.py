"""The folder through which workers share their metrics. The last process to leave it removes it."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wispgate.core.errors import SetupError

VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def create() -> str:
    try:
        return tempfile.mkdtemp(prefix="wispgate-metrics-")
    except OSError as error:
        raise SetupError(f"--workers needs a temporary directory: {error.strerror}. Set TMPDIR.") from None


@contextmanager
def using(folder: str) -> Iterator[None]:
    """The last is the supervisor, unless that was killed."""
    Path(folder).mkdir(mode=0o700, exist_ok=True)  # something may have tidied /tmp since
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    try:
        yield
    finally:
        # Let go first, or two that leave together might each see the other.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        os.close(descriptor)
