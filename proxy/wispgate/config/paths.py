"""Where a path that is written in a file leads."""

import os
from pathlib import Path


def beside(file: Path, path: str) -> Path:
    return file.parent / with_home(path)


def with_home(path: str) -> str:
    # Path.expanduser raises for an unknown user, where this leaves the name as it is.
    return os.path.expanduser(path)  # noqa: PTH111
