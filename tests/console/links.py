"""A call that waits for its user, and the link in its notice."""

import re

from tests.support.clients import chat
from tests.support.providers.provider import calls


def link_in(text):
    """None if it has none."""
    return (found := re.search(r"http\S+/approval#wga_\w+", text)) and found[0]


def waiting(gateway, provider, key, tool="delete_task", arguments=None, **fields):
    """The reply that ends in the notice."""
    provider.will(calls(tool, arguments or {"id": 22}))
    reply = chat(gateway, key, "Do it.", **fields)
    assert "has not run yet" in reply.text, reply.raw
    return reply
