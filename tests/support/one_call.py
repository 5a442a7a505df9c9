"""A chat request in which the model makes a single call."""

from tests.support.clients import chat
from tests.support.providers.provider import calls, turn


def use(gateway, provider, key, tool, arguments=None, **fields):
    """What the model is told of one call."""
    provider.will(calls(tool, arguments), turn("Done."))
    assert chat(gateway, key, f"Use {tool} {len(provider.requests)}", **fields).text == "Done."
    return provider.results()[0]
