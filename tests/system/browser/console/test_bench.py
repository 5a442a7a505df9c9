"""The benchmark runs. How fast anything is isn't tested."""

import re
import subprocess
import sys

import pytest

from bench.console import PAGES


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("browser")
def test_a_small_run_gives_a_ratio_for_each_page(pytestconfig):
    command = [sys.executable, "-m", "bench.console", "--records", "1500", "--keys", "100", "--rounds", "1"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.findall(r"^\| ([^|]+) \|.* [\d.]+x \|", run.stdout, re.MULTILINE) == list(PAGES)
