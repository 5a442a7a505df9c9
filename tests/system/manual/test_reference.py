import re
from typing import Literal

import msgspec
import pytest
from msgspec import structs

from docs import generate
from tests.system.manual.pages import ROOT
from wispgate.config import Duration, Settings, Size, load_config
from wispgate.config.importers.litellm.tracking import SAFEGUARD_FIXES
from wispgate.config.schema.builtin_profiles import ALIASES, PROVIDERS
from wispgate.config.yaml.convert import Section


def page(name):
    [path] = (ROOT / "docs").rglob(name)
    return path.read_text()


def test_the_generated_tables_are_current():
    stale = [page.name for page, text in generate.rewritten_pages().items() if page.read_text() != text]
    assert stale == [], "Run `make docs`."


def test_every_setting_has_a_row():
    pages = "".join(generate.rewritten_pages().values())
    pages = re.sub(r"\]\((\.\./\w+/)", "](", pages)  # Docstrings link to pages without their folders.
    for section in generate.sections_of(Settings):
        for field in structs.fields(section):
            docstring = generate.notes_of(section)[field.name].docstring
            cells = generate.row(*generate.describe(field.name, field, docstring))
            assert f"{field.name}` {cells}" in pages


def test_a_default_that_is_copied_into_a_config_changes_nothing(tmp_path):
    config = {}
    for name in ("approvals", "runs", "shutdown", "limits", "routing"):
        config[name] = dict(re.findall(rf"^\| `{name}\.(\w+)` \| `(\w+)`", page("configuration.md"), re.M))
        defaults = msgspec.structs.asdict(getattr(Settings(), name))
        assert list(config[name]) == [key for key, value in defaults.items() if value not in (None, [])]
    (tmp_path / "wispgate.yaml").write_text(repr(config))
    loaded = load_config(tmp_path / "wispgate.yaml", environ={}).settings
    assert [getattr(loaded, name) for name in config] == [getattr(Settings(), name) for name in config]


class Described(Section, frozen=True):
    wait: Duration = Duration(90)
    """How long,
    at most | least. Once loaded: halved."""

    # The others:
    room: Size | None = None
    """How much. Default: `limits.run_bytes`."""


def test_a_row_is_made_of_the_default_and_the_docstring():
    assert list(generate.rows(Described, "", set())) == [
        r"| `wait` | `90s` | How long, at most \| least. |",
        f"\nThe others:\n\n{generate.HEAD}",
        "| `room` | `limits.run_bytes` | How much. |",
    ]


class Undescribed(Section, frozen=True):
    size: int = 1


class OnlyForMaintainers(Section, frozen=True):
    path: str = ""
    """Once loaded: absolute."""


class DefaultGivenTwice(Section, frozen=True):
    size: int = 1
    """How many. Default: 2."""


class ChoiceLeftOut(Section, frozen=True):
    mode: Literal["on", "off"] = "on"
    """May be `on`."""


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        (Undescribed, "`size` has no description"),
        (OnlyForMaintainers, "`path` has no description"),
        (DefaultGivenTwice, "`size` has a default in the schema"),
        (ChoiceLeftOut, "leaves out its value `off`"),
    ],
)
def test_a_field_that_cannot_be_documented_is_named(section, complaint):
    with pytest.raises(generate.SchemaError, match=complaint):
        generate.tables([section], set())


def test_litellms_prefixes_and_refused_settings_are_listed():
    assert [
        setting for setting in (*ALIASES, *SAFEGUARD_FIXES) if f"`{setting}`" not in page("litellm.md")
    ] == []


def test_each_providers_apis_are_the_real_ones():
    table = re.findall(r"^\| ((?:chat|messages)[\w, ]*) \| (.*) \|", page("providers.md"), re.M)
    rows = {name: apis for apis, names in table for name in re.findall(r"`(.+?)`", names)}
    named = PROVIDERS.keys() - {"openai-compatible", "mock"}
    assert rows == {name: ", ".join(PROVIDERS[name].apis) for name in named}
