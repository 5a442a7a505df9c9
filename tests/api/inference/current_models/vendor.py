"""One fake that stands in for every built-in provider, on each of the APIs that it has."""

from tests.support.providers import (
    chat_rules,
    claude_rules,
    messages_provider,
    messages_rules,
    openai_rules,
    provider,
    responses_provider,
    responses_rules,
    vendor_rules,
)
from tests.support.providers.prompt_cache import PromptCache
from tests.support.providers.provider import call, signed_by_gemini
from tests.support.providers.scripted import Scripted
from tests.support.seen import in_chat, in_messages, in_responses

MODELS = [
    *(f"openai/{name}" for name in openai_rules.MODELS if name != "production"),
    *(f"azure/{name}" for name in ("gpt-6.2-sol", "gpt-5-mini")),
    "dated-azure",
    *(f"anthropic/{name}" for name in claude_rules.MODELS),
    *(f"{vendor}/{name}" for vendor, names in vendor_rules.CURRENT_MODELS.items() for name in names),
]


def agent_on(model):
    return f"agent-{MODELS.index(model)}"


def api_of(received):
    path = received.target.partition("?")[0]
    return next((api for api in ("messages", "responses") if path.endswith(api)), "chat")


def seen_in(received):
    return {"chat": in_chat, "messages": in_messages, "responses": in_responses}[api_of(received)](
        received.json
    )


class Vendor(Scripted):
    """Unless scripted, it thinks, calls `list_tasks` when the user mentions their list, and then answers."""

    error = staticmethod(provider.error)

    def reset(self):
        super().reset()
        self.cache, self.otherwise, self.calls_at_once = PromptCache(), self._play, 1

    @property
    def seen(self):
        return seen_in(self.requests[-1])

    @property
    def apis(self):
        return [api_of(each) for each in self.requests]

    def take_faults(self):
        faults, self.faults = self.faults, []
        return faults

    def check(self, received):
        match api_of(received):
            case "chat":
                chat_rules.check(received, self.allowed)
            case "messages":
                messages_rules.check(received, self.allowed, self.signed)
            case "responses":
                own = {"cache_control"} if received.target.startswith("/openrouter") else set()
                responses_rules.check(received, self.allowed | own, self.signed)

    def says(self, text):
        speakers = {"chat": provider, "messages": messages_provider, "responses": responses_provider}
        return lambda exchange: speakers[api_of(exchange.received)].turn(text)(exchange)

    def _play(self, exchange):
        received, seen = exchange.received, seen_in(exchange.received)
        role, text, *_ = seen.said[-1]
        is_asked = role == "user" and "my list" in text and "list_tasks" in seen.tools
        calls = [call("list_tasks") for _ in range(self.calls_at_once * is_asked)]
        if received.target.startswith("/gemini"):
            calls = [signed_by_gemini(each) for each in calls]
        answer = "" if calls else f"Answer {len(self.requests)}."
        thought = f"Thought {len(self.requests)}."
        if api_of(received) == "messages":
            thought = thought if claude_rules.thinks(received.json) else ""
            play = messages_provider.turn(answer, *calls, thought=thought, usage=messages_provider.by_cache)
        else:
            speaker = responses_provider if api_of(received) == "responses" else provider
            play = speaker.turn(answer, *calls, thought=thought)
        return play(exchange)
