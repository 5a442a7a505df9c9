"""The built-in profiles: what each provider, and each of its models, accepts.

docs/guides/providers.md says how far they were tested. In a profile's `models`, the first rule for a family
describes its newest model, and later rules list the older ones that differ. So a model that is newer than
this file is treated like its newest known sibling.
"""

from typing import Any

from wispgate.core.profile import Effort, Profile, Rule

COMPATIBLE = "openai-compatible"


def _rule(globs: str, **settings: Any) -> Rule:
    """Build a rule for space-separated globs. A final `+` also matches dated snapshots and variants."""
    match = []
    for glob in globs.split():
        match += [glob[:-1], f"{glob[:-1]}[-:@]*"] if glob.endswith("+") else [glob]
    return {"match": match, **settings}


_LOW_TO_HIGH: list[Effort] = ["low", "medium", "high"]
_LOW_TO_MAX = [*_LOW_TO_HIGH, "xhigh", "max"]
_PENALTIES = ["frequency_penalty", "presence_penalty"]
_LOGPROBS = ["logprobs", "top_logprobs"]
_FORCED_TOOL = ["tool_choice=required", "tool_choice=function"]
# Chat fields that OpenAI has added lately. Providers that refuse unknown fields lack most of them.
_OPENAI_ONLY = ["prompt_cache_options", "prompt_cache_retention", "safety_identifier", "verbosity"]
# OpenAI's SDKs echo these in an assistant's message.
_OPENAI_MESSAGE = ["annotations", "audio", "refusal"]

_OPENAI_MODELS = [
    _rule(
        "gpt-[5-9]* gpt-[12][0-9]* o[1-9]+",
        reasons_by_default=True,
        efforts=_LOW_TO_MAX,
        output_limit=128_000,
        tools_need_responses="when-reasoning",
        unsupported=["stop", "n=1"],
        unsupported_with={"reasoning": ["temperature", "top_p", "logit_bias", *_PENALTIES, *_LOGPROBS]},
        caches_instructions=False,
    ),
    _rule("gpt-*-luna+ gpt-*-terra+ gpt-6-sol+ gpt-5.6+", efforts=["none", *_LOW_TO_MAX]),
    _rule("gpt-6+ gpt-6.1+ gpt-5+ gpt-5.[1-6]+ o[1-4]+", caches_instructions=True),
    _rule("gpt-5.[2-5]+", efforts=["none", *_LOW_TO_HIGH, "xhigh"]),
    _rule("gpt-5.[45]+", tools_need_responses="with-effort"),
    _rule("gpt-5.[1-4]+", reasons_by_default=False),
    _rule("gpt-5.1+", efforts=["none", *_LOW_TO_HIGH]),
    _rule("gpt-5+", efforts=["minimal", *_LOW_TO_HIGH]),
    _rule("o[1-4]+", efforts=_LOW_TO_HIGH, output_limit=100_000),
    _rule("gpt-5+ gpt-5.[1-3]+ o[1-4]+", tools_need_responses="never"),
    _rule("gpt-*-pro+ gpt-*-codex+ gpt-*-healthcare+ gpt-daybreak-*", apis=["responses"]),
    _rule("o[1-9]-pro+ o[1-9]*-deep-research+ codex-mini+", apis=["responses"]),
    _rule("gpt-*-pro+", reasons_by_default=True, efforts=["medium", "high", "xhigh"]),
    _rule("gpt-5-pro+", efforts=["high"], output_limit=272_000),
    _rule("gpt-5-codex+ gpt-5.[12]-codex+", reasons_by_default=True, efforts=_LOW_TO_HIGH),
    _rule("gpt-5.[1-3]-chat+", reasons_by_default=True, efforts=["medium"], output_limit=16_384),
    _rule("gpt-5-chat+", reasons_by_default=False, efforts=[], output_limit=16_384, unsupported=[]),
    _rule("gpt-5-search-api+", efforts=[]),
    _rule("gpt-3* gpt-4*", efforts=[]),
    _rule("gpt-4o+ gpt-audio+", efforts=[], output_limit=16_384),
    _rule("gpt-4.1+", output_limit=32_768),
]
# These don't apply to Azure, which has its own schedule.
_OPENAI_SHUTDOWNS = [
    _rule("gpt-3.5-turbo+ gpt-4+ o1+ o3-mini+ o4-mini+", shuts_down="2026-10-23"),
    _rule("gpt-5 gpt-5-20* gpt-5-mini+ gpt-5-nano+ gpt-5-pro+ o3 o3-20* o3-pro+", shuts_down="2026-12-11"),
    _rule("gpt-4.1+ gpt-4o gpt-4o-20* gpt-4o-mini gpt-4o-mini-20*", shuts_down="2027-01-14"),
    _rule("gpt-4.1-nano+ gpt-4o-2024-05-13", shuts_down="2026-10-23"),
    _rule("gpt-audio gpt-audio-20* gpt-audio-mini+", shuts_down="2027-01-20"),
    _rule("gpt-5.1 gpt-5.1-20* gpt-5.3-codex+ gpt-5.4-nano+", shuts_down="2027-04-01"),
    _rule("gpt-5-codex+ gpt-5.[12]-codex+ gpt-5-chat+ gpt-5.1-chat+", shuts_down="2026-07-23"),
    _rule("gpt-5.[23]-chat+", shuts_down="2026-08-10"),
]

# A server that only borrows OpenAI's API may serve these models with other limits.
# They still need room to think.
_REASONING_MODELS = [
    {"match": rule["match"], "reasons_by_default": rule["reasons_by_default"]}
    for rule in _OPENAI_MODELS
    if "reasons_by_default" in rule
]

_CLAUDE_4_6 = "claude-*-4[-.]6+"
_CLAUDE_4_7_AND_4_8 = "claude-opus-4[-.][78]+"
_CLAUDE_5_0 = "claude-*[a-z]-5 claude-*[a-z]-5[-@]20*"
_CLAUDE_UP_TO_4_5 = "claude-3* claude-4* claude-*-4 claude-*-4[-.][015]+ claude-*-4[-@]20*"
_CLAUDE_ARGUMENT_NAMES = r"[a-zA-Z0-9_.-]{1,64}"
_CLAUDE_SAMPLING = ["temperature", "top_p", "top_k"]
_CLAUDE_MODELS = [
    _rule(
        "claude-*",
        reasons_by_default=True,
        thinking_types=["adaptive"],
        binds_thinking=True,
        efforts=_LOW_TO_MAX,
        output_limit=128_000,
        unsupported=[*_CLAUDE_SAMPLING, *_FORCED_TOOL],
        prefill=False,
    ),
    _rule("claude-sonnet-5[-.]5+", thinking_types=["adaptive", "between_tools"]),
    _rule("claude-haiku-*", thinking_types=["adaptive", "disabled"], unsupported=_CLAUDE_SAMPLING),
    _rule(
        f"{_CLAUDE_5_0} {_CLAUDE_4_7_AND_4_8}",
        thinking_types=["adaptive", "disabled"],
        binds_thinking=False,
        unsupported=_CLAUDE_SAMPLING,
    ),
    _rule("claude-fable-5+ claude-mythos-5+", thinking_types=["adaptive"]),
    _rule(_CLAUDE_4_7_AND_4_8, reasons_by_default=False),
    _rule(
        f"{_CLAUDE_4_6} {_CLAUDE_UP_TO_4_5}",
        reasons_by_default=False,
        thinking_types=["adaptive", "enabled", "disabled"],
        binds_thinking=False,
        efforts=[*_LOW_TO_HIGH, "max"],
        unsupported=[],
        unsupported_with={"reasoning": ["temperature", "top_k"], "temperature": ["top_p"]},
    ),
    _rule(_CLAUDE_UP_TO_4_5, efforts=[], output_limit=64_000, prefill=True),
    _rule("claude-opus-4-5+", efforts=_LOW_TO_HIGH, shuts_down="2027-01-22"),
    _rule(f"{_CLAUDE_UP_TO_4_5} {_CLAUDE_4_6} claude-opus-4[-.]7+", system_messages="leading"),
    _rule("claude-sonnet-4-5+", shuts_down="2026-11-30"),
    _rule("claude-opus-4-1+", shuts_down="2026-08-05"),
    _rule("claude-*-4-0 claude-*-4-20250514", shuts_down="2026-06-15"),
]

_GEMINI_MODELS = [
    _rule("gemini-*", reasons_by_default=True, efforts=_LOW_TO_HIGH, prefill=False),
    _rule("gemini-2.5+ gemini-3+ gemini-3.*", output_limit=65_536),
    _rule("gemini-3-flash+ gemini-3.[156]-flash+", efforts=["minimal", *_LOW_TO_HIGH]),
    _rule("gemini-2* gemini-3+ gemini-3.1+ gemini-3.5-flash", prefill=True),
    _rule("gemini-2*", unsupported_with={"tools": ["response_format"]}),
    _rule("gemini-2.5-flash+", efforts=["none", *_LOW_TO_HIGH]),
    _rule("gemma-*", output_limit=32_768),
    _rule("gemini-2.5-pro gemini-2.5-flash", shuts_down="2026-12-01"),
    _rule("gemini-4-argon", shuts_down="2026-12-15"),
    _rule("gemini-3.1-flash-lite", shuts_down="2027-05-07"),
]

_MISTRAL_MODELS = [
    _rule("mistral-large-*", reasons_by_default=True, efforts=_LOW_TO_HIGH),
    _rule("mistral-small* mistral-medium* magistral-*", efforts=["none", "high"]),
    _rule("*glm-*", reasons_by_default=True, efforts=["low", "high", "max"], output_limit=131_072),
    _rule("deepseek-*", efforts=["none", "low", "high", "xhigh", "max"], output_limit=131_072),
    _rule(
        "ministral-* codestral-* mistral-large-2[45]* mistral-small-2[45]* mistral-medium-2[45]*",
        reasons_by_default=False,
        efforts=[],
    ),
    _rule("codestral-2508 codestral-latest", shuts_down="2026-12-31"),
    _rule("mistral-medium* mistral-large-2512", shuts_down="2027-04-30"),
]

# What their chat templates take, on any server that applies them.
_OPEN_MODELS = [
    _rule("*qwen3.[5-9]* *qwen[4-9]*", system_messages="one"),
    _rule("*qwen3.8*", efforts=["none", "low", "medium", "xhigh"]),
    _rule("*gpt-oss*", efforts=_LOW_TO_HIGH),
]

PROVIDERS = {
    "openai": Profile(
        base_url="https://api.openai.com/v1",
        key_variables=["OPENAI_API_KEY"],
        apis=["chat", "responses"],
        schemas="complete",
        max_tools=128,
        max_tokens_field="max_completion_tokens",
        call_ids="max-40",
        models=[*_OPENAI_MODELS, *_OPENAI_SHUTDOWNS],
    ),
    "azure": Profile(
        api_path="/openai/v1",
        key_variables=["AZURE_API_KEY", "AZURE_OPENAI_API_KEY"],
        key_header="api-key",
        apis=["chat", "responses"],
        schemas="complete",
        max_tools=128,
        max_tokens_field="max_completion_tokens",
        call_ids="max-40",
        models=_OPENAI_MODELS,
    ),
    "anthropic": Profile(
        base_url="https://api.anthropic.com/v1",
        api_path="/v1",
        key_variables=["ANTHROPIC_API_KEY"],
        key_header="x-api-key",
        # The next version, 2026-10-21, refuses `temperature` and `top_p` for every model.
        headers={"anthropic-version": "2023-06-01"},
        apis=["messages"],
        max_output_tokens=16_384,
        schemas="object",
        unsupported_strict_keywords=[
            "exclusiveMaximum", "exclusiveMinimum", "format", "maximum", "maxItems", "maxLength",
            "maxProperties", "minimum", "minItems", "minLength", "minProperties", "multipleOf", "oneOf",
            "uniqueItems",
        ],
        argument_names=_CLAUDE_ARGUMENT_NAMES,
        caching="breakpoints",
        # Up to 4.5. A date may follow the version, and is not a part of it.
        budget_thinkers=r"claude-(3-|4-|(haiku|sonnet|opus)-4([-.][015])?($|-[a-z]|[-@]20))",
        models=_CLAUDE_MODELS,
    ),
    "gemini": Profile(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        api_path="/v1beta/openai",
        key_variables=["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        unsupported=[
            "logit_bias", "metadata", "prediction", "prompt_cache_key", "reasoning", "seed", "store", "top_k",
            *_PENALTIES, *_LOGPROBS, *_OPENAI_ONLY,
        ],
        schemas="plain",
        max_tools=512,
        max_tokens_field="max_tokens",
        json_arguments=True,
        unsigned_call={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
        models=_GEMINI_MODELS,
    ),
    "openrouter": Profile(
        base_url="https://openrouter.ai/api/v1",
        key_variables=["OPENROUTER_API_KEY"],
        apis=["chat", "responses"],
        reasoning_back="reasoning_details",
        # It drops the fields that a model lacks, but passes schemas and histories on.
        schemas="complete",
        caching="prompt_cache_key",
        models=[
            _rule(
                "anthropic/* google/gemini-* openai/gpt-[5-9]* openai/o[1-9]* x-ai/* deepseek/* moonshotai/*",
                reasons_by_default=True,
            ),
            _rule("anthropic/*", caching="breakpoints", argument_names=_CLAUDE_ARGUMENT_NAMES, prefill=False),
            _rule("anthropic/claude-3* anthropic/claude-*-4+ anthropic/claude-*-4.[015]+", prefill=True),
            # These can't be told not to reason.
            _rule("anthropic/claude-*-5.[1-9]+ anthropic/claude-*-[6-9]*", efforts=_LOW_TO_MAX),
            _rule("anthropic/claude-fable-*", efforts=_LOW_TO_MAX),
            _rule("google/gemini-3.[5-9]-flash google/gemini-[4-9]*", efforts=_LOW_TO_MAX),
            _rule("anthropic/claude-haiku-*", efforts=None),
            _rule("qwen/qwen*-max* qwen/qwen*-plus*", caching="breakpoints"),
            _rule("google/*", schemas="plain"),
            _rule("moonshotai/*", schemas="typed", unsupported_keywords=["const", "oneOf"]),
        ],
    ),
    "groq": Profile(
        base_url="https://api.groq.com/openai/v1",
        key_variables=["GROQ_API_KEY"],
        unsupported=[
            "logit_bias", "metadata", "prediction", "prompt_cache_key", "reasoning", "service_tier=default",
            "service_tier=priority", "store=false", "top_k", *_LOGPROBS, *_OPENAI_ONLY,
        ],
        unsupported_with={"tools": ["response_format"]},
        reasons_by_default=True,
        efforts=_LOW_TO_HIGH,
        reasoning_back="never",
        schemas="complete",
        max_tools=128,
        max_tokens_field="max_completion_tokens",
        unsupported_in_messages=_OPENAI_MESSAGE,
        models=[
            _rule("openai/gpt-oss-*", output_limit=65_536),
            _rule("qwen/*", efforts=["none", *_LOW_TO_HIGH], output_limit=16_384),
            _rule("qwen/qwen3-* qwen/qwen3.[56]-*", efforts=None),
            _rule("*llama* moonshotai/kimi-k2-* groq/*", reasons_by_default=False, efforts=[]),
        ],
    ),
    "venice": Profile(
        base_url="https://api.venice.ai/api/v1",
        key_variables=["VENICE_API_KEY", "VENICE_AI_API_KEY"],
        unsupported=["logit_bias", "prediction", "prompt_cache_options", "safety_identifier", "service_tier"],
        reasoning_back="reasoning_details",
        schemas="complete",
        caching="prompt_cache_key",
        models=[
            _rule(
                "claude-* openai-gpt-[5-9]* gemini-* grok-* kimi-* deepseek-* *glm-*",
                reasons_by_default=True,
                efforts=_LOW_TO_HIGH,
            ),
            # Venice's own cache breakpoints leave out the current turn's tool rounds.
            _rule("claude-*", caching="breakpoints", prefill=False),
            _rule("llama-3.3-70b", output_limit=4096),
        ],
    ),
    "mistral": Profile(
        base_url="https://api.mistral.ai/v1",
        key_variables=["MISTRAL_API_KEY"],
        unsupported=[
            "logit_bias", "reasoning", "service_tier=default", "service_tier=flex", "store", "user",
            *_OPENAI_ONLY,
        ],
        unsupported_with={"temperature=0": ["top_p"]},
        reasoning_back="never",
        schemas="complete",
        system_messages="leading",
        prefill=False,
        caching="prompt_cache_key",
        max_tools=128,
        max_tokens_field="max_tokens",
        renamed={"seed": "random_seed"},
        stream_options=False,
        developer_role=False,
        unsupported_in_messages=["name", *_OPENAI_MESSAGE],
        call_ids="alphanumeric-9",
        models=_MISTRAL_MODELS,
    ),
    "deepseek": Profile(
        base_url="https://api.deepseek.com",
        key_variables=["DEEPSEEK_API_KEY"],
        unsupported=["response_format=json_schema"],
        reasoning_back="reasoning_content",
        schemas="object",
        max_tools=128,
        max_tokens_field="max_tokens",
        developer_role=False,
        models=[
            _rule(
                "deepseek-*",
                reasons_by_default=True,
                output_limit=393_216,
                unsupported_with={"reasoning": _FORCED_TOOL},
            ),
            _rule("deepseek-chat", reasons_by_default=False),
            _rule("deepseek-chat deepseek-reasoner", shuts_down="2026-07-24"),
            _rule("deepseek-v4-flash", shuts_down="2026-09-10"),
        ],
    ),
    "xai": Profile(
        base_url="https://api.x.ai/v1",
        key_variables=["XAI_API_KEY"],
        apis=["chat", "responses"],
        uncapped_output_tokens=64_000,
        unsupported=["reasoning.summary", "stop", *_PENALTIES],
        reasons_by_default=True,
        schemas="object",
        caching="x-grok-conv-id",
        max_tools=350,
        models=[
            _rule("grok-*", efforts=[*_LOW_TO_HIGH, "xhigh"]),
            _rule("grok-4.5+", efforts=_LOW_TO_HIGH),
            _rule("grok-4.3+", efforts=["none", *_LOW_TO_HIGH]),
            _rule("grok-4.20+ grok-4+ grok-3+ grok-code-* grok-build-*", efforts=[]),
            _rule(
                "*-non-reasoning+", reasons_by_default=False, unsupported=["reasoning.summary", *_PENALTIES]
            ),
            _rule("*-multi-agent+", apis=["responses"], efforts=None),
            _rule("grok-3+ grok-4+ grok-code-fast+", shuts_down="2026-05-15"),
            _rule("grok-build-0.1", shuts_down="2026-11-19"),
        ],
    ),
    "together": Profile(
        base_url="https://api.together.ai/v1",
        key_variables=["TOGETHER_API_KEY", "TOGETHERAI_API_KEY"],
        efforts=["none", *_LOW_TO_HIGH],
        max_tokens_field="max_tokens",
        developer_role=False,
        models=[
            _rule("moonshotai/* deepseek-ai/* zai-org/* openai/* qwen/qwen[4-9]*", reasons_by_default=True),
            *_OPEN_MODELS,
        ],
    ),
    "cerebras": Profile(
        base_url="https://api.cerebras.ai/v1",
        key_variables=["CEREBRAS_API_KEY"],
        unsupported=["metadata", "reasoning", "store", "top_k", *_OPENAI_ONLY],
        unsupported_with={"tools": ["response_format"]},
        reasons_by_default=True,
        efforts=_LOW_TO_HIGH,
        reasoning_back="never",
        unsupported_strict_keywords=["format", "maxItems", "minItems", "pattern"],
        caching="prompt_cache_key",
        developer_role=False,
        unsupported_in_messages=_OPENAI_MESSAGE,
        models=[
            _rule("gpt-oss-* qwen-*", output_limit=32_768),
            _rule("qwen-* gemma-*", efforts=["none", *_LOW_TO_HIGH], system_messages="one"),
            _rule("gemma-*", output_limit=40_960),
            _rule("kimi-* zai-glm-*", efforts=["low", "high", "max"]),
        ],
    ),
    "moonshot": Profile(
        base_url="https://api.moonshot.ai/v1",
        key_variables=["MOONSHOT_API_KEY"],
        reasoning_back="reasoning_content",
        schemas="typed",
        unsupported_keywords=["const", "oneOf"],
        max_tokens_field="max_completion_tokens",
        developer_role=False,
        models=[
            _rule(
                "kimi-*",
                reasons_by_default=True,
                efforts=["low", "high", "max"],
                unsupported=["temperature", "top_p", *_PENALTIES],
                unsupported_with={"reasoning": ["tool_choice=function"]},
            ),
            _rule("kimi-k2*", efforts=[], output_limit=262_144, unsupported_with={"reasoning": _FORCED_TOOL}),
            _rule("kimi-k2.5 moonshot-v1-*", shuts_down="2026-08-31"),
        ],
    ),
    "ollama": Profile(
        base_url="http://localhost:11434/v1",
        api_path="/v1",
        # It ignores `tool_choice` and `n` too, but many clients send their defaults in every request.
        unsupported=["logit_bias"],
        reasoning_back="reasoning",
        # It drops these and `$ref` silently, which leaves the model an empty property.
        schemas="typed",
        unsupported_keywords=["allOf", "const", "oneOf"],
        max_tokens_field="max_tokens",
        developer_role=False,
        json_arguments=True,
        models=[_rule("llama* gemma[23]* qwen2*", efforts=[])],
    ),
    "vllm": Profile(base_url="http://localhost:8000/v1", models=_OPEN_MODELS),
    "llama.cpp": Profile(
        base_url="http://127.0.0.1:8080/v1",
        unsupported_with={"tools": _LOGPROBS},
        max_tokens_field="max_tokens",
        json_arguments=True,
        models=_OPEN_MODELS,
    ),
    COMPATIBLE: Profile(models=_REASONING_MODELS),
    "mock": Profile(),
}  # fmt: skip

_COMPATIBLE_PREFIXES = (
    "openai_like", "custom_openai", "litellm_proxy", "lm_studio", "dashscope", "deepinfra", "fireworks_ai",
    "nebius", "nvidia_nim", "perplexity", "sambanova",
)  # fmt: skip
ALIASES = {
    "veniceai": "venice",
    "together_ai": "together",
    "ollama_chat": "ollama",
    "hosted_vllm": "vllm",
    "llamafile": "llama.cpp",
    **dict.fromkeys(_COMPATIBLE_PREFIXES, COMPATIBLE),
}
"""The built-in profile for each of LiteLLM's other provider prefixes."""
