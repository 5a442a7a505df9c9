"""Files that the libraries behind the loader would crash or hang on."""

import json
from pathlib import Path

import pytest

from wispgate.config.yaml.parse import split_front_matter
from wispgate.core.errors import SetupError

DOUBLING = "x-0: &a0 [a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGING = "x-0: &a0 {a: b}\n" + "".join(f"x-{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
ODD_YAML = {
    "a tagged list": ("store: !!str [a]", "tags are not supported"),
    "a tagged map": ("store: !!int {a: b}", "tags are not supported"),
    "no such character": (r'store: "\U0011ffff"', r"check its \U escapes"),
    "far past the last character": (r'store: "\Uffffffff"', r"check its \U escapes"),
    "a NUL": (r'policies: "a\0"', "policies: this holds a NUL"),
    "half a character": (r'master_key: "\ud83d"', "master_key: this holds a NUL or half"),
    "half a character in a name": (r'models: {"\ud83d": {}}', "models: this holds a NUL or half"),
    "doubling aliases": (DOUBLING, "its aliases copy more than"),
    "doubling merges": (MERGING, "its aliases copy more than"),
}


@pytest.mark.parametrize(("text", "message"), ODD_YAML.values(), ids=ODD_YAML)
def test_odd_yaml_is_a_mistake_in_a_file_and_in_front_matter(load_error, text, message):
    assert message in load_error(text)
    with pytest.raises(SetupError) as caught:
        split_front_matter(f"---\n{text}\n---\nBody", Path("skill.md"))
    assert message in str(caught.value)


def test_an_unknown_version_of_yaml_is_a_mistake(load_error):
    assert "%YAML" in load_error("%YAML 1.3\n---\nruns: {}")


def test_an_emoji_may_be_escaped_as_json_does(load):
    assert list(load(json.dumps({"models": {"😀": {"provider": "mock"}}})).settings.models) == ["😀"]


def test_a_number_too_long_to_print_is_a_mistake(load_error):
    assert "limits.tool_call: expected a duration" in load_error(f"limits: {{tool_call: 0x{'f' * 4000}}}")


@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 2000, "(?a)(?u)"], ids=["huge", "deep", "flags"])
@pytest.mark.parametrize(
    "text",
    [
        "models: {m: {provider: mock, script: [{when: '%s', steps: [{say: a}]}]}}",
        "models: {m: {provider: anthropic, api_key: k, profile: {budget_thinkers: '%s'}}}",
        "audit: {redact: {patterns: ['%s']}}",
    ],
)
def test_a_pattern_that_cannot_be_compiled_is_a_mistake(load_error, text, pattern):
    assert "this is not a regular expression" in load_error(text % pattern)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("include: [%s]", "include[0]"),
        ("policies: %s", "policies"),
        ("agents: {a: {model: m, skills: [%s]}}", "skills[0]"),
        ("agents: {a: {model: m, skills_dir: %s}}", "skills_dir"),
        ("agents: {a: {model: m, memory_dir: %s}}", "memory_dir"),
    ],
)
def test_a_name_too_long_for_a_file_is_a_mistake(load_error, text, place):
    assert f"{place}: " in load_error("models: {m: {provider: mock}}\n" + text % ("a" * 300))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("runs:\xa0{}\nlimits: {}", 1),
        ("runs:\n  lease: 1\n\xa0\xa0max_rounds: 2\n  retention: 1d", 3),
        ("runs:\n  lease:\xa01\n  max_rounds: 2", 2),
    ],
)
def test_a_no_break_space_is_named_as_the_cause(load_error, text, line):
    cause = f"line {line} has a no-break space where YAML needs a plain one"
    assert load_error(text) == f"wispgate.yaml:{line}: this is not valid YAML; {cause}"


def test_a_no_break_space_does_not_hide_another_syntax_error(load_error):
    assert ":3: this is not valid YAML; indent with spaces" in load_error("# Note:\xa0a\nruns:\n\tlease: 1")
