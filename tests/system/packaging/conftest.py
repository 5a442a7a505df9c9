import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
# What would lead a command back to this checkout, or to the make that runs these tests.
INHERITED = ("GIT_DIR", "GIT_INDEX", "GIT_WORK", "MAKE", "PYTHONPATH", "VIRTUAL_ENV", "WISPGATE_")


@pytest.fixture
def run(tmp_path):
    """Runs a command outside the checkout, and gives all that it printed."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}

    def run(*command, cwd=tmp_path, status=0, **variables):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, cwd=cwd, env=environment | variables, text=True, **streams)
        assert result.returncode == status, result.stdout
        return result.stdout

    return run


@pytest.fixture
def source(run, tmp_path):
    """What a clone would hold if the working tree were committed now."""
    copy = tmp_path / "source"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(CHECKOUT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    return copy
