import os

import pytest


def say(load, text, **environ):
    config = load(f"models: {{a: {{provider: mock, script: [steps: [say: '{text}']]}}}}", **environ)
    return config.settings.models["a"].script[0].steps[0].say


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${A}-${A}", "a-a"),
        ("${UNSET:-x y}", "x y"),
        ("${EMPTY:-x}", "x"),
        ("${UNSET:-}", ""),
        ("$${A} $A $5 ", "${A} $A $5 "),
        ("${YAML}", "x: [${A}, #"),
    ],
)
def test_variables_expand_once_and_only_as_text(load, text, expanded):
    assert say(load, text, A="a\n", EMPTY="", YAML="x: [${A}, #") == expanded


def test_variables_give_numbers_and_booleans(load):
    settings = load(
        """
        runs: {max_rounds: "${N}", lease: "${N}m"}
        models: {a: {provider: mock, model: "${N}", params: {seed: "${N}", store: "${B}", user: "u${N}"}}}
        """,
        N="3",
        B="false",
    ).settings
    assert (settings.runs.max_rounds, settings.runs.lease, settings.models["a"].model) == (3, 180, "3")
    assert settings.models["a"].params == {"seed": 3, "store": False, "user": "u3"}


def test_an_unset_variable_is_named_unless_it_is_in_a_comment(load_error):
    message = load_error("# ${OTHER}\ndata_dir: /srv/${STAGE}")
    assert message.startswith("wispgate.yaml:2: data_dir: the variable STAGE is not set")


@pytest.mark.parametrize("text", ["${A", "${A-b}", "${A:-${B}}", "${}"])
def test_a_malformed_variable_is_refused(load_error, text):
    assert "write a variable as ${NAME}" in load_error(f"data_dir: {text}", A="a", B="b")


def test_the_environment_wins_over_dotenv(load, write):
    write(".env", b'\xef\xbb\xbfFIRST=1\r\nexport A=file\r\nB="${A} too" # why\r\n')
    assert say(load, "${FIRST} ${A} ${B}", A="shell") == "1 shell shell too"
    assert load("", A="shell").variables == {"FIRST": "1", "B": "shell too"}
    assert "FIRST" not in os.environ


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"A=1\n\nB='open\n", ".env:3: expected NAME=value"),
        (b"A=1\0\n", ".env:1: expected NAME=value"),
        ("A=1".encode("utf-16"), ".env: the file is not UTF-8"),
    ],
)
def test_a_broken_dotenv_names_the_cause(load_error, write, content, message):
    write(".env", content)
    assert load_error("").startswith(message)


def test_a_virtualenv_named_dotenv_is_passed_over(load, write):
    write(".env/pyvenv.cfg", "")
    assert load("").variables == {}


def test_a_root_key_whose_variable_is_blank_counts_as_left_out(load, load_error):
    settings = load("master_key: ${UNSET}\nsecret_key: ${EMPTY}", EMPTY="", WISPGATE_SECRET_KEY="s").settings
    assert (settings.master_key, settings.secret_key) == ("", "s")
    assert "UNSET is not set" in load_error("master_key: sk-${UNSET}")


def test_wispgate_variables_fill_only_what_the_file_leaves_out(load):
    settings = load(
        "master_key: from-file",
        WISPGATE_MASTER_KEY="from-variable",
        WISPGATE_SECRET_KEY="secret\n",
        WISPGATE_STORE="redis://localhost/1",
        WISPGATE_PUBLIC_URL="https://ai.example.com/",
        WISPGATE_CORS_ORIGINS="https://a.example, https://b.example/",
    ).settings
    assert (settings.master_key, settings.secret_key) == ("from-file", "secret")
    assert (settings.store, settings.public_url) == ("redis://localhost/1", "https://ai.example.com")
    assert settings.cors_origins == ["https://a.example", "https://b.example"]


def test_a_mistake_in_a_variable_names_it(load_error):
    assert "store (from $WISPGATE_STORE): expected a URL" in load_error("", WISPGATE_STORE="localhost")
