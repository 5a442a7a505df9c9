"""Several conversations at one provider, as with subagents."""

from tests.support.clients import user
from tests.support.providers.provider import call


def spawn(task, **more):
    return call("spawn_subagent", {"task": task, **more})


def cast(provider, **scripts):
    """Each conversation plays the script that its first user message names."""

    def play(exchange):
        messages = exchange.received.json["messages"]
        name = next(each["content"] for each in messages if each["role"] == "user")
        return scripts[name][sum(each["role"] == "assistant" for each in messages)](exchange)

    provider.otherwise = play


def requests_of(provider, name):
    return [each.json for each in provider.requests if user(name) in each.json["messages"]]
