"""The architecture page names real code, in folders that are small enough to survey."""

import re
from collections import Counter

from tests.system.manual.pages import FENCED, ROOT

PACKAGE = ROOT / "proxy/wispgate"
QUOTED = re.findall(r"`([^`]+)`", FENCED.sub("", (ROOT / "docs/architecture.md").read_text()))


def test_every_path_exists():
    paths = [name for name in QUOTED if name.endswith(".py")]
    assert paths
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_every_class_and_method_exists():
    source = "\n".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    names = [name for name in QUOTED if re.fullmatch(r"_?[A-Z][\w.]+", name)]

    def is_defined(name):
        owner, _, method = name.partition(".")
        body = re.search(rf"^(class {owner}\b|{owner}(:.*)? =).*\n((?: .*)?\n)*", source, re.MULTILINE)
        return body and (not method or f"def {method}(" in body[0])

    assert names
    assert [name for name in names if not is_defined(name)] == []


def test_no_package_has_more_than_twenty_modules():
    sizes = Counter(file.parent for file in PACKAGE.rglob("*.py"))
    assert [str(folder) for folder, size in sizes.items() if size > 20] == []
