from textwrap import dedent

import pytest

from wispgate.config import load_config
from wispgate.core.errors import SetupError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def load(write):
    """Loads a text as wispgate.yaml, with keyword arguments as the whole environment."""
    return lambda text, **environ: load_config(write("wispgate.yaml", text), environ=environ)


@pytest.fixture
def load_error(load, tmp_path):
    """Return the message that a config is refused with."""

    def load_error(text, **environ):
        with pytest.raises(SetupError) as caught:
            load(text, **environ)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return load_error
