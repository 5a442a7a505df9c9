"""Works out what a caller's request means for one model: the API to speak, the output cap, its reasoning."""

from typing import cast
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from wispgate.config import ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.messages import Prompt
from wispgate.core.profile import Api
from wispgate.wire.effort import AUTO, nearest_effort, requested_effort, will_reason
from wispgate.wire.fields import UNTRANSLATABLE
from wispgate.wire.provider_api import Target, provider_api_for

_CAP_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# Reasoning counts against the cap, and a reply that runs out while thinking is billed but empty.
# This is the room that OpenAI's reasoning guide advises.
_REASONING_CAP = 25_000


def target_for(caller: Caller, prompt: Prompt, model: ModelConfig, *, in_a_run: bool = False) -> Target:
    effort = _effort_for(prompt, model)
    api = api_for(prompt, model, effort)
    _check_tool_count(prompt, model, api)
    requested_cap = prompt.max_output or _default_cap(prompt, model)
    return Target(
        api=api,
        model=model.model,
        provider=model.provider,
        profile=model.profile,
        defaults=model.params | prompt.defaults,
        cap=_output_cap(caller, model, api, requested_cap, effort),
        requested_cap=requested_cap,
        is_capped=caller.is_capped,
        effort=effort,
        takes_effort=model.reasoning.mode in ("native", "extended"),
        shows_reasoning=not hides_reasoning(caller, model),
        sees_images=model.vision,
        may_drop=model.drop_params,
        cache_key=digest("prompt cache", caller.owner, caller.agent) if in_a_run else "",
    )


def api_for(prompt: Prompt, model: ModelConfig, effort: str | None) -> Api:
    """Choose the API to speak to the model: the client's own if the model takes the request in it."""
    profile = model.profile
    api = prompt.api if prompt.api != "embeddings" and prompt.api in profile.apis else profile.apis[0]
    if api != "chat" or (prompt.api == "chat" and prompt.other_tools):  # Those have no translation.
        return api
    tool_count = _tool_count(prompt)
    if "responses" in profile.apis and tool_count > (profile.max_tools or tool_count):
        return "responses"
    if profile.tools_need_responses == "never" or not will_reason(effort, profile):
        return "chat"
    if effort not in (None, AUTO) and nearest_effort(effort or "", profile) == "max":
        return "responses"  # OpenAI's chat API lacks this effort.
    is_refused = tool_count and (effort or profile.tools_need_responses == "when-reasoning")
    return "responses" if is_refused else "chat"


def model_for_api(model: ModelConfig, api: Api) -> ModelConfig:
    """Point the model at the URL that serves this API.

    Azure's dated URLs name a deployment and serve only chat. Its Responses API is beside them.
    """
    if api != "responses" or model.provider != "azure":
        return model
    url = urlsplit(model.base_url)
    root, is_dated, deployment = url.path.partition("/deployments/")
    if not is_dated:
        return model
    base_url = url._replace(path=f"{root}/v1", query="").geturl()
    return replace(model, base_url=base_url, model=unquote(deployment))


def hides_reasoning(caller: Caller, model: ModelConfig) -> bool:
    return caller.grant.hide_reasoning or model.reasoning.mode in ("none", "extended")


def needs_reasoning_kept(caller: Caller, prompt: Prompt, model: ModelConfig) -> bool:
    """True if the model wants something back with a tool's result that the client may not return."""
    if model.reasoning.mode == "none":
        return False
    api = api_for(prompt, model, _effort_for(prompt, model))
    if provider_api_for(api).signs_reasoning:
        return api != prompt.api or hides_reasoning(caller, model)
    profile = model.profile
    return bool(profile.unsigned_call) or profile.reasoning_back in ("reasoning_content", "reasoning_details")


def _effort_for(prompt: Prompt, model: ModelConfig) -> str | None:
    return (
        requested_effort(prompt.fields) or requested_effort(prompt.defaults) or requested_effort(model.params)
    )


def _default_cap(prompt: Prompt, model: ModelConfig) -> int | None:
    """Return the cap that the agent's or else the model's `params` set."""
    for params in (prompt.defaults, model.params):
        for name in _CAP_FIELDS if params else ():
            if params.get(name):
                return cast(int, params[name])
    return None


def _output_cap(
    caller: Caller, model: ModelConfig, api: Api, requested: int | None, effort: str | None
) -> int:
    """Return the most output that the call will be allowed. What is left of a budget may lower it."""
    profile = model.profile
    usual = max(profile.max_output_tokens, _REASONING_CAP if will_reason(effort, profile) else 0)
    limits = (model.max_output_tokens, profile.output_limit, caller.grant.max_output_tokens)
    cap = min(filter(None, (requested or model.max_output_tokens or usual, *limits)))
    return max(cap, provider_api_for(api).min_cap)


def _tool_count(prompt: Prompt) -> int:
    return len(prompt.server_tools) + len(prompt.client_tools) + len(prompt.other_tools)


def _check_tool_count(prompt: Prompt, model: ModelConfig, api: Api) -> None:
    limit = model.profile.max_tools
    count = _tool_count(prompt)
    if api == "chat" and limit and count > limit:
        message = f"The model {prompt.model!r} takes {limit} tools at most, and would be offered {count}."
        if prompt.server_tools:
            message += (
                f" {len(prompt.server_tools)} of them are server tools that this credential was granted."
                " The operator can narrow its `tools`."
            )
        raise GatewayError(400, UNTRANSLATABLE, message, param="tools")
