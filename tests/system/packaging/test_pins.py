import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[3]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
WANTED = {
    "requirements.txt": PROJECT["dependencies"],
    "requirements-dev.txt": PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"],
}


def pins(file):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", (CHECKOUT / file).read_text(), re.MULTILINE))


@pytest.mark.parametrize("file", WANTED)
def test_the_pins_satisfy_pyproject(file):
    for wanted in map(Requirement, WANTED[file]):
        version = pins(file).get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} is not pinned; run `make pin`"


def test_the_demo_and_the_tests_get_the_same_versions():
    assert pins("requirements.txt").items() <= pins("requirements-dev.txt").items()


@pytest.mark.parametrize("file", WANTED)
def test_the_pins_do_not_say_where_to_download(file):
    assert not re.search(r"://|^-", (CHECKOUT / file).read_text(), re.MULTILINE)
