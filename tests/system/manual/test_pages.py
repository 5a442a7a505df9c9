"""The browser client's examples, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn
from tests.system.manual.pages import runs


@pytest.fixture
def visit(page, api):
    """Opens a page of these scripts. Its origin is `api`'s, which also mints its tokens."""

    def visit(gateway, key, *scripts):
        script = "\n".join(scripts).replace("https://gateway.example.com", gateway.url)
        html = f"<meta charset=utf-8><output id=output></output><script type=module>{script}</script>"
        user = new_user()
        api.handlers = {
            "GET": lambda it: it.reply(html.encode(), headers={"content-type": "text/html"}),
            "POST": lambda it: it.reply(gateway.post("/v1/tokens", key, user=user).json()),
        }
        page.on("dialog", lambda dialog: dialog.accept())
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(api.url)
        return page

    return visit


def shows(tab, text):
    expect(tab.locator("output")).to_contain_text(text, timeout=60_000)


@runs("browser.md", create="--can-mint", mint="const mint", chat="chat.resume()")
def test_a_page_with_no_library_confirms_a_delete(starter, terminal, api, visit, create, mint, chat):
    [key] = terminal.run(create.filled({"https://app.example.com": api.url}))
    shows(visit(starter, key.strip(), mint.text, chat.text), "Deleted task 2")


@runs("browser.md", example="serverTools(")
def test_an_agent_library_is_given_stubs(starter, api, visit, example):
    key = starter.key(can_mint=True, tools=["delete_task"], origins=[api.url])
    library = f"""
        const token = "{starter.token(key, user="ada")}";
        const registerFunction = async (it) => output.append(it.name, JSON.stringify(await it.handler()));
        const agent = {{ registerFunction }};
    """
    shows(visit(starter, key, library, example.text), 'delete_task{"approved":true}')


@runs("browser.md", example="navigator.clipboard")
def test_a_tool_runs_in_the_page(gateway, provider, api, visit, example):
    key = gateway.key(can_mint=True, origins=[api.url])
    provider.will(calls("copy", {"text": "Oslo"}), turn("Copied."))
    before = f"""
        import {{ createClient }} from "https://gateway.example.com/wispgate.js";
        const client = createClient({{ token: {json.dumps(gateway.token(key, user="ada"))} }});
        const onConfirm = () => true;
    """
    after = 'output.append((await chat.send("Copy")).content, await navigator.clipboard.readText());'
    shows(visit(gateway, key, before, example.filled({"assistant": "chat"}).text, after), "Copied.Oslo")
