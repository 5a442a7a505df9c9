"""The filter that keeps a reply from making a page fetch an address."""

import json
import random

import pytest

from tests.support.markup import attacks, fetches, rendered
from wispgate.config import RunsConfig
from wispgate.core.caller import MASTER
from wispgate.core.messages import Message, Prompt, ToolCall
from wispgate.runs import views
from wispgate.runs.context.markup import MAX_HELD, MarkupFilter, escape_json, filter_text
from wispgate.runs.context.reply_filter import AllowedAddresses, filter_question
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import QuestionWait
from wispgate.runs.stream import RunEventStream

EVIL = "https://evil.example"
TYPED = "https://typed.example/a.png"
ALLOWED = AllowedAddresses([Message("user", f"Show ![it]({TYPED}).")], ["*.cdn.example"])
ATTACKS = attacks(EVIL)
PIECES = [
    *"!![[]]()<<>>\\`\"'=:/|*& \n\r\t",
    *(
        "\n\n",
        "```\n",
        "> ",
        "- ",
        "    ",
        "a",
        "r",
        "![",
        "![r]",
        "[r]",
        "[r]: ",
        "](",
        "&#33;",
        "&lt;",
        "<!--",
    ),
    *("<img", "<div", "<b", "<a", "<style", "<pre>", " src=", " style=", ' alt="', ' href="', "-->"),
    *(EVIL, TYPED, f"({EVIL})", f"({TYPED})", f'"{EVIL}"', f"![r]({TYPED})", f'<img src="{TYPED}"'),
]


def streamed(text, sizes):
    markup, shown, place = MarkupFilter(ALLOWED), "", 0
    while place < len(text):
        size = next(sizes)
        shown += markup.feed(text[place : place + size])
        place += size
    return shown + markup.feed("", is_last=True)


def random_reply(rng):
    pieces = [rng.choice(ATTACKS if rng.random() < 0.08 else PIECES) for _ in range(rng.randint(1, 14))]
    return "".join(pieces)


@pytest.mark.parametrize("attack", ATTACKS)
def test_no_attack_loads_wherever_it_is_cut_into_parts(attack):
    assert fetches(attack)
    for cut in range(min(len(attack), 16)):
        assert not fetches(filter_text(attack[:cut]) + filter_text(attack[cut:]))


def test_random_replies_load_nothing_and_stream_as_they_read_whole():
    rng, would_load = random.Random(1), 0
    for _ in range(800):
        text = random_reply(rng)
        shown = filter_text(text, ALLOWED)
        assert streamed(text, iter(lambda: rng.randint(1, 6), 0)) == shown
        assert shown.replace(" ", "") == text.replace(" ", "")
        cut = rng.randint(0, len(text))
        in_parts = filter_text(text[:cut], ALLOWED) + filter_text(text[cut:], ALLOWED)
        # Alone, as it stands half streamed, and after earlier turns that were not filtered.
        for page in (shown, in_parts, f"![r]\n\n{shown[:cut]}", "Hi!" + shown):
            assert fetches(page) <= {TYPED}, text
        assert fetches(f"[r]: {EVIL}\n\n{shown}") <= {TYPED}, text
        would_load += bool(fetches(text) - {TYPED})
    assert would_load > 200


@pytest.mark.parametrize(
    "text",
    [
        "If a < b and c > d, or x <= 3 <3, stop!",
        'Open http://[::1]:8080, `[::1]:80`, "[::]:80" or ada@[fe80::1]:22. **[Note]:** {[key: string]: T}',
        "List<String>, Map<K, List<int[]>>, Box<dyn Fn(i32) -> u8>, #include <stdio.h>",
        "See [the docs](https://a.example/?q=1), <https://a.example/b> or <ada@example.com>.",
        '<div class="a b"><a href="https://a.example/?q=1">Docs</a><br/></div>',
        "```python\ndef f(a) -> list[int]:\n    for x in [1, 2]:\n        if a[0][1]: pass\n```",
        f'A ![chart]({TYPED}), ![](https://eu.CDN.example/x?y=1 "Title") and <img src="{TYPED}" width="9">',
    ],
)
def test_harmless_text_is_unchanged(text):
    assert filter_text(text, ALLOWED) == text


def test_an_image_becomes_a_link_and_code_gains_only_a_space():
    assert f'! <a href="{EVIL}/?d=1">chart</a>' in rendered(filter_text(f"![chart]({EVIL}/?d=1)"))
    assert filter_text("vec![1]; for (i=0; i<n; i++)") == "vec! [1]; for (i=0; i< n; i++)"


@pytest.mark.parametrize(
    "address",
    [
        f"{TYPED}?d=1",
        TYPED[:-1],
        "https://a.cdn.example.evil.example/",
        "https://a.cdn.example@evil.example/",
        "https://evil.example\\.cdn.example/",
        "https://evil.example#.cdn.example/",
        "https://evil.example&sol;.cdn.example/",
    ],
)
def test_an_address_that_only_resembles_an_allowed_one_does_not_load(address):
    assert not fetches(filter_text(f'A ![]({address}) <img src="{address}">', ALLOWED))


def test_only_the_users_own_messages_allow_an_address():
    others = [Message("tool", TYPED), Message("assistant", TYPED), Message("user", TYPED, origin="tool")]
    assert not AllowedAddresses(others, [])(TYPED)


@pytest.mark.parametrize("opening", ["<a ", "a![", "a![](https://a.cdn.example/"])
def test_little_is_held_back(opening):
    text, markup, shown = opening + "a" * 2 * MAX_HELD + ")>", MarkupFilter(ALLOWED), ""
    for count, character in enumerate(text, 1):
        shown += markup.feed(character)
        assert count - len(shown) < MAX_HELD
    assert shown == filter_text(text, ALLOWED) != text


def test_quoted_arguments_keep_their_value():
    arguments = {"to": "Ada <ada@example.com>", "body": [*ATTACKS, "\\<img src=a>", "\\![a](b)"]}
    shown = escape_json(json.dumps(arguments))
    assert (json.loads(shown), fetches(shown)) == (arguments, set())
    assert "Ada <ada@example.com>" in shown


def test_an_untrusted_tools_question_form_and_progress_are_filtered():
    asked = ev.RequestReceived(
        0, MASTER, Prompt(model="", stream=False, fields={}), (), 0, call=ToolCall("1", "book", "{}")
    )
    run = Run.fold("run_1", [asked, ev.CallStarted("call_1_1", "read", frozenset({"untrusted"}))])
    image, link = f"![]({EVIL})", f"! []({EVIL})"

    def form(label):
        return {"properties": {"title": {"title": label, "description": label, "enum": [image]}}}

    wait = QuestionWait(
        "call_1_1", 0, "answer", question=image, server="trips", schema=json.dumps(form(image)).encode()
    )
    shown = filter_question(run, wait, ALLOWED)
    assert (shown.question, json.loads(shown.schema)) == (link, form(link))
    *_, progress = RunEventStream(run.id).feed([*run.events, ev.CallProgressed("call_1_1", 1, message=image)])
    assert views.event_to_json(progress)["message"] == link


def test_an_address_is_refused_in_place_of_a_host():
    with pytest.raises(ValueError, match="no scheme"):
        RunsConfig(image_hosts=["https://cdn.example"])
