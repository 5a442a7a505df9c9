"""However a tagged stream is split, the client gets the same text and the same reasoning."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.support.providers.provider import chunk, text
from wispgate.core.messages import Prompt
from wispgate.core.usage import Usage
from wispgate.wire.chat.provider_response import ChatReader
from wispgate.wire.provider_api import ReaderOptions

TAGS = st.sampled_from(["think", "thinking", "a", "seed:think"])
# Near misses of the tags, which hold none whole.
WORDS = st.lists(st.sampled_from(["x", " ", "\n", "<", "</", "<thin", "</se", "<b>", "😀"])).map("".join)


def read(pieces, tag, *, is_open=False, hides=False, finishes=True):
    prompt = Prompt(model="chat", stream=True, fields={})
    reader = ChatReader(ReaderOptions(prompt, tag=tag, tag_is_open=is_open, hides_reasoning=hides))
    events = [*map(text, ["", *pieces]), *[chunk(finish="stop")] * finishes, b"data: [DONE]\n\n"]
    deltas = [reader.read_plain_frame(each, 999) or reader.read_event(each[6:-2]) for each in events]
    deltas = [*filter(None, deltas), *reader.end_stream(Usage())]
    sent = [json.loads(delta.wire[6:])["choices"][0]["delta"] for delta in deltas]
    assert "".join(each.get("content", "") for each in sent) == "".join(delta.text for delta in deltas)
    return tuple("".join(each.get(name, "") for each in sent) for name in ("content", "reasoning_content"))


def split(whole, cuts):
    return [whole[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(TAGS, WORDS, WORDS, st.booleans(), st.booleans(), st.booleans(), st.lists(st.integers(0, 60)))
def test_any_split_parts_the_reasoning_from_the_answer(tag, thought, answer, is_open, hides, finishes, cuts):
    whole = f"{'' if is_open else f'<{tag}>'}{thought}</{tag}>{answer}"
    expected = (answer.lstrip(), "" if hides else thought)
    for pieces in (split(whole, cuts), whole):
        assert read(pieces, tag, is_open=is_open, hides=hides, finishes=finishes) == expected


@given(st.lists(st.sampled_from(["<a>", "</a>", "<", "/", "a", ">", " ", "x"])), st.lists(st.integers(0, 40)))
def test_stray_and_repeated_tags_read_the_same_however_split(parts, cuts):
    whole = "".join(parts)
    assert read(split(whole, cuts), "a") == read(whole, "a") == read([whole], "a")


@given(WORDS, st.lists(st.integers(0, 40)))
def test_text_without_tags_is_untouched(words, cuts):
    assert read(split(words, cuts), "think") == (words, "")
