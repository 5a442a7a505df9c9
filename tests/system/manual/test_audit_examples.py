import json
import re

from tests.support.clients import chat
from tests.system.manual.pages import runs


@runs("audit.md", example='"type": "function_executed"')
def test_a_record_has_the_fields_shown(starter, example):
    run_id = chat(starter, starter.key(user_id="ada", tools=["*"]), "List", model="demo").run_id
    [record] = starter.audit(run_id=run_id, type="function_executed")
    assert {name: type(value) for name, value in record.items()} == {
        name: type(value) for name, value in json.loads(example.text).items()
    }


@runs("audit.md", example="wispgate audit --user")
def test_listing_and_following(starter, terminal, example):
    chat(starter, starter.key(user_id="ada", tools=["*"]), "Delete task 3", model="demo")
    listed, followed = terminal.run(example.filled({"--follow": "--follow --limit 2"}))
    assert "confirmation_requested" in listed
    assert all("delete_task" in line for line in listed.splitlines())
    assert followed.split() == [f'"{record["type"]}"' for record in starter.audit()[:2]]


@runs("audit.md", example="wispgate audit checkpoint", report="FAILED.")
def test_the_log_verifies_until_a_record_is_edited(starter, terminal, example, report):
    for _ in range(4):
        starter.key()
    (starter.directory / "old-archives").mkdir()
    assert terminal.shell("wispgate audit export >old-archives/earlier.jsonl").returncode == 0
    terminal.run(example)

    export = starter.directory / "today.jsonl"
    lines = export.read_text().splitlines(keepends=True)
    lines[3] = lines[3].replace('"type":"', '"type":"x')
    export.write_text("".join(lines))
    failed = terminal.shell("wispgate audit verify today.jsonl")
    assert failed.returncode == 1
    assert re.sub(r"verify: \d+", "verify: 41", failed.stdout) == report.text
