import hashlib
import json

import pytest

from wispgate.cli.commands.keys.litellm import key_request_for, read_rows

SECRETS = ["sk-Qm9vdHN0cmFwcGVkS2V5MQ", "sk-Qm9vdHN0cmFwcGVkS2V5Mg"]
FIRST, SECOND = (hashlib.sha256(secret.encode()).hexdigest() for secret in SECRETS)
EXPORT = f"""\
token,key_name,key_alias,spend,expires,models,aliases,user_id,team_id,metadata,blocked,rpm_limit,max_budget
{FIRST},sk-...V5MQ,Zoë's app,1.25,2099-01-02 03:04:05.678,"{{demo,""gpt 4""}}",{{}},default_user_id,,"{{""a"": 1}}",f,60,10
{SECOND},sk-...V5Mg,,0,,{{}},{{}},bob,core,{{}},,,
"""  # noqa: E501
WANTED = {
    "key_hash": FIRST,
    "key_name": "sk-...V5MQ",
    "key_alias": "Zoë's app",
    "spend": 1.25,
    "expires": "2099-01-02T03:04:05.678000+00:00",
    "models": ["demo", "gpt 4"],
    "metadata": {"a": 1},
    "blocked": False,
    "rpm_limit": 60,
    "max_budget": 10,
}


def test_old_secrets_work_and_a_restriction_is_never_dropped_silently(shell, gateway, tmp_path):
    (tmp_path / "keys.csv").write_text(EXPORT)
    first = shell.run("keys", "import", "keys.csv", status=1)
    assert first.stdout == "1 imported, 0 already here, 1 refused.\n"
    assert "Key 2 (sk-...V5Mg): `team_id` may restrict it" in first.stderr
    assert [gateway.get("/v1/models", secret).status_code for secret in SECRETS] == [200, 401]
    info = gateway.info(SECRETS[0])
    assert (info["spend"], info["max_budget"], info["expires"]) == (1.25, 10, "2099-01-02T03:04:05.678Z")

    again = shell.run("keys", "import", "keys.csv", "--ignore", "team_id")
    assert again.stdout == "1 imported, 1 already here, 0 refused.\n"
    assert gateway.info(SECRETS[1])["user_id"] == "bob"


@pytest.mark.parametrize(
    "saved",
    [
        EXPORT,
        "\ufeff" + EXPORT.replace("\n", "\r\n") + "\r\n,,,\r\n",
        "sep=,\n" + EXPORT.replace(",f,60,", ",FALSE,60.0,").replace("token,", "Token ,"),
        json.dumps(
            {"keys": [WANTED | {"token": FIRST, "key_hash": None, "team_id": None}], "total_pages": 1}
        ),
    ],
    ids=["psql", "Windows", "spreadsheet", "JSON"],
)
def test_an_export_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "keys").write_bytes(saved.encode())
    assert key_request_for(read_rows(tmp_path / "keys")[0], ()) == WANTED


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("", "is empty"),
        (json.dumps([{"token": FIRST, "models": 5}]), "`models` can't be read"),
        (FIRST, "expected rows with a `token`"),
        (json.dumps({"keys": [FIRST]}), "return_full_object"),
        (json.dumps({"keys": [{"token": FIRST}], "total_pages": 3}), "several pages"),
        (EXPORT[:-10], "key 2 has"),
        (f"token,max_budget\n{FIRST},ten", "`max_budget` can't be read"),
        (f"token,models\n{FIRST},{{all-team-models}}", "its team's"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(f"token,metadata\n{FIRST},{'[' * 100_000}", "`metadata` can't be read", id="deep cell"),
        pytest.param(json.dumps([{"token": FIRST, "spend": 10**400}]), "`spend` can't be read", id="huge"),
    ],
)
def test_a_bad_export_is_named(tmp_path, saved, words):
    (tmp_path / "keys").write_text(saved)
    with pytest.raises(ValueError, match=words):
        key_request_for(read_rows(tmp_path / "keys")[0], ())
