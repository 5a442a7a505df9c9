import csv

from playwright.sync_api import expect

from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import call, turn
from tests.system.browser.console.console import Console, assert_shown_as_text, in_store
from tests.system.browser.console.shop import ODD
from wispgate.store import Amend


def repeat(gateway, provider, user, *texts):
    """Gives a run in which a tool returned each text."""
    asked = [call("py_read", {"do": "repeat", "text": text, "times": 1}) for text in texts]
    provider.will(turn("", *asked), turn("Finished."))
    return chat(gateway, gateway.key(tools=["*"], user_id=user), "Go.").run_id


def download(console, label):
    with console.page.expect_download() as started:
        console.press(label)
    return started.value.path()


def test_records_are_filtered_paged_and_opened_by_keyboard(console, gateway, provider):
    repeat(gateway, provider, user := f"{new_user()}&type=a #b", *map(str, range(15)))
    repeat(gateway, provider, new_user(), "Someone else's")
    page = console.open("audit")
    console.tab_to(page.get_by_label("User"))
    page.keyboard.type(f"{user}\n")
    expect(console.rows.filter(has_text=user)).to_have_count(50)
    console.press("Show more")
    expect(console.rows).to_have_count(len(gateway.audit(user=user)))

    page.get_by_label("Type").select_option("function_executed")
    expect(console.rows).to_have_count(15)
    page.reload()
    expect(console.rows).to_have_count(15)
    console.tab_to(opener := console.rows.first.get_by_role("button"))
    page.keyboard.press("Enter")
    expect(console.dialog).to_contain_text(gateway.audit(user=user, type="function_executed")[-1]["call_id"])
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()


def test_a_record_is_shown_as_text(console, gateway, provider):
    console.open(f"audit?type=function_executed&run_id={repeat(gateway, provider, ODD, ODD)}")
    assert_shown_as_text(console.rows.first, times=2)
    console.press("function_executed")
    expect(console.dialog).to_contain_text(r'"result": "<img src=x onerror=\"alert(1)\">\u202e')


def test_the_csv_has_the_matching_records_and_no_live_formula(console, gateway, provider):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", "\r=1+1", " =1+1"]
    console.open(f"audit?run_id={(run_id := repeat(gateway, provider, '=2+2', *formulas))}")
    with download(console, "Export CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["id"]) for row in rows] == [each["id"] for each in gateway.audit(run_id=run_id)][::-1]
    assert sum(row["result"].endswith(("1+1", "(A1)")) for row in rows) == len(formulas)
    assert [cell for row in rows for cell in row.values() if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_the_csv_follows_filters_that_were_typed_and_not_applied(console, gateway, provider):
    repeat(gateway, provider, user := new_user(), "Mine")
    repeat(gateway, provider, new_user(), "Someone else's")
    console.open("audit").get_by_label("User").fill(f"{user} ")
    with download(console, "Export CSV").open(encoding="utf-8-sig", newline="") as file:
        users = [row["user"] for row in csv.DictReader(file)]
    assert set(users) == {user}
    expect(console.rows).to_have_count(len(users))


def test_the_sealed_export_verifies(console, gateway, key):
    console.open("audit?user=nobody")
    verifying = gateway.cli("audit", "verify", str(download(console, "Export sealed log")))
    assert verifying.returncode == 0, verifying.stdout + verifying.stderr


def test_an_edited_record_turns_the_verified_state_red(page, own_gateway, tmp_path):
    gateway = own_gateway()
    gateway.key(key_alias="honest")
    [record] = gateway.audit(type="key_created")
    console = Console(page, gateway)
    gateway.post("/admin/audit/checkpoint").raise_for_status()
    state = console.open("audit").get_by_role("region", name="Verification")
    expect(state).to_contain_text("Not verified yet")
    console.press("Verify now")
    expect(state).to_contain_text("records intact")

    async def edit(store):
        [entry] = await store.read("audit", after=record["id"] - 1, limit=1)
        await store.commit(
            Amend("audit", entry.position, entry.value.replace(b'"honest"', b'{"toString":1}'))
        )

    in_store(tmp_path / "data", edit)
    console.press("Verify now")
    expect(state).to_contain_text(f"Record {record['id']}: edited")
    page.reload()
    expect(state).to_contain_text("Verification failed")
    expect(console.rows).to_contain_text(["key_created"])
