"""What each vendor of the chat API refuses, beyond the rules that they all share.

The rules come from vendors' SDKs, source and documents, and from reports of their errors. None comes from the
gateway's profiles. A model that no pattern matches, such as "real", gets only its vendor's general rules.
Where a source gives the rule but not the error's text, the wording is ours.
"""

import json
import re

from tests.support.providers.scripted import require, signature

CURRENT_MODELS = {
    "gemini": ["gemini-4-hydrogen", "gemini-3.8-flash", "gemini-3.5-flash-lite"],
    "groq": ["openai/gpt-oss-120b", "qwen/qwen3.8-27b"],
    "mistral": ["mistral-large-4", "mistral-small-latest", "ministral-8b-latest"],
    "ollama": ["qwen3.8", "llama3.2"],
    "vllm": ["Qwen/Qwen3.8-27B", "openai/gpt-oss-120b"],
    "deepseek": ["deepseek-flash", "deepseek-v4-pro"],
    "xai": ["grok-4.7", "grok-4.3", "grok-4.20-non-reasoning"],
    "moonshot": ["kimi-k3.1-pro", "kimi-k2.6"],
    "cerebras": ["gpt-oss-120b", "qwen-3.8-27b"],
    "together": ["moonshotai/Kimi-K3.1-Pro", "Qwen/Qwen3.5-9B"],
    "venice": ["claude-sonnet-5", "llama-3.3-70b"],
    "openrouter": ["anthropic/claude-fable-5.2", "google/gemini-3.8-flash"],
    "llama.cpp": ["Qwen3.8-27B", "gpt-oss-20b"],
}

UNSIGNED = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
"""What Gemini takes in place of a signature."""

_COMMON_FIELDS = {
    *("model", "messages", "stream", "stream_options", "max_tokens", "temperature", "top_p", "stop", "n"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    *("frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"),
}
"""Fields that Groq, Mistral, Cerebras and Venice all know. Each refuses any field that it doesn't."""
_MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}
_LOW_TO_HIGH = ("low", "medium", "high")
_ALL_EFFORTS = ("none", "minimal", *_LOW_TO_HIGH, "xhigh", "max")


def gemini_signature(call):
    """Returns the signature that the fake Gemini gives this call."""
    return signature("gemini", call["function"]["name"] + str(json.loads(call["function"]["arguments"])))


# Reading a request


def _is_model(request, pattern):
    return re.match(pattern, request["model"], re.IGNORECASE)


def _for_model(request, table, default=None):
    """Returns the value of the first pattern that matches the start of the model's name."""
    return next((value for pattern, value in table.items() if _is_model(request, pattern)), default)


def _functions(request):
    return [tool["function"] for tool in request.get("tools") or ()]


def _assistant_messages(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


def _parts(request):
    contents = [message.get("content") for message in request["messages"]]
    return [part for content in contents if isinstance(content, list) for part in content]


def _format_type(request):
    return (request.get("response_format") or {}).get("type", "text")


def subschemas(schema):
    """Yields a schema and every schema object inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    named = [inner for key in ("properties", "$defs") for inner in schema.get(key, {}).values()]
    listed = [inner for key in ("anyOf", "oneOf", "allOf") for inner in schema.get(key, ())]
    for inner in [*named, *listed, schema.get("items")]:
        yield from subschemas(inner)


# Kinds of refusal. Each `fault` is the vendor's message, with the details as format fields.


def _refuse_fields(fields, fault):
    require(not fields, "\n".join(fault.format(field=field) for field in sorted(fields)))


def _check_effort(request, allowed, fault):
    effort = request.get("reasoning_effort")
    if effort is not None and allowed is not None:
        require(effort in allowed, fault.format(effort=effort, allowed=", ".join(allowed)))


def _check_cap(request, limit, fault):
    for field in ("max_tokens", "max_completion_tokens"):
        cap = request.get(field)
        if cap is not None and limit is not None:
            require(cap <= limit, fault.format(field=field, cap=cap, limit=limit, above=limit + 1))


def _check_tool_count(request, limit, fault):
    count = len(_functions(request))
    require(count <= limit, fault.format(count=count, limit=limit))


def _check_no_developer(request):
    require(all(each["role"] != "developer" for each in request["messages"]), "no such role: developer")


# Gemini

_GEMINI_UNKNOWN = {
    *("frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "seed", "top_k"),
    *("store", "metadata", "prompt_cache_key", "reasoning"),
}
# The levels are those of the native API. Only Pro is known to refuse `none`.
_GEMINI_EFFORTS = {
    r"gemini-3\.1-pro": _LOW_TO_HIGH,
    r"gemini-(3\.[78]-flash|4-carbon)": ("none", *_LOW_TO_HIGH),
    r"gemini-4-(neon|hydrogen)": ("none", *_LOW_TO_HIGH, "xhigh"),
    r"gemini-3": ("none", "minimal", *_LOW_TO_HIGH),
    r"gemma-4": ("minimal", "high"),
}


def _gemini(request):
    _refuse_fields(
        _GEMINI_UNKNOWN & set(request),
        'Invalid JSON payload received. Unknown name "{field}": Cannot find field.',
    )
    require(not request.get("presence_penalty"), "Penalty is not enabled for this model")
    efforts = _for_model(request, _GEMINI_EFFORTS)
    _check_effort(request, efforts, "Thinking level {effort} is not supported for this model")
    # This refusal was reported from Vertex, which serves the same models.
    _check_cap(
        request,
        _for_model(request, {r"gemini-[23]": 65_536, r"gemini-4": 1_048_576}),
        "Unable to submit request because it has a maxOutputTokens value of {cap} "
        "but the supported range is from 1 (inclusive) to {above} (exclusive).",
    )
    _check_gemini_tools(request)
    _check_gemini_history(request)


def _check_gemini_tools(request):
    _check_tool_count(request, 512, "At most {limit} function declarations can be specified.")
    if request.get("tools") and _is_model(request, "gemini-2"):
        require(
            _format_type(request) == "text",
            "Function calling with a response mime type: 'application/json' is unsupported",
        )
    for function in _functions(request):
        require(re.match(r"[A-Za-z_]", function["name"]), "Must start with a letter or an underscore.")
        for schema in subschemas(function.get("parameters")):
            require(not {"$ref", "$defs", "$schema"} & set(schema), f"a schema with references: {schema}")
            require(schema.get("type") != "object" or "properties" in schema, "an object without properties")
            require(schema.get("type") != "array" or "items" in schema, "an array without items")


def _check_gemini_history(request):
    turns = [each for each in request["messages"] if each["role"] not in ("system", "developer")]
    require(turns, "GenerateContentRequest.contents: contents is not specified")
    if _is_model(request, r"gemini-(3\.5-flash-lite|3\.[6-9]|4)"):
        require(turns[-1]["role"] != "assistant", "Requests ending with a model turn are not supported.")
    for message in reversed(turns):
        if message["role"] == "user":
            break
        if message.get("tool_calls"):
            first = message["tool_calls"][0]
            given = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(
                given in UNSIGNED or given == gemini_signature(first),
                f"Function call is missing a thought_signature in functionCall parts: {first}",
            )


# Groq

_GROQ_FIELDS = (_COMMON_FIELDS - {"logprobs", "top_logprobs"}) | {
    *("max_completion_tokens", "seed", "user", "store", "metadata", "service_tier"),
    *("functions", "function_call", "include_reasoning", "reasoning_format", "disable_tool_validation"),
    *("citation_options", "compound_custom", "documents", "search_settings"),
    *("include_domains", "exclude_domains"),
}
_GROQ_EFFORTS = {
    r"openai/gpt-oss": _LOW_TO_HIGH,
    r"qwen/qwen3\.8": ("none", "default", *_LOW_TO_HIGH),
    r"qwen/qwen3": ("none", "default"),
}


def _groq(request):
    _refuse_fields(set(request) - _GROQ_FIELDS, "property '{field}' is unsupported")
    require(request.get("n") in (None, 1), "'n' : number must be at most 1")
    require(
        request.get("service_tier") in (None, "auto", "on_demand", "flex", "performance"),
        "'service_tier' : value is not one of the allowed values",
    )
    stop = request.get("stop")
    require(not isinstance(stop, list) or len(stop) <= 4, "'stop' : maximum number of items is 4")
    efforts = _for_model(request, _GROQ_EFFORTS, ("none", "default", *_LOW_TO_HIGH))
    _check_effort(request, efforts, "`reasoning_effort` must be one of {allowed}")
    _check_cap(
        request,
        _for_model(request, {r"openai/gpt-oss": 65_536, r"qwen/qwen3\.8": 16_384}),
        "`{field}` must be less than or equal to `{limit}`, "
        "the maximum value for `{field}` is less than the `context_window` for this model",
    )
    _check_tool_count(request, 128, "'tools' : maximum number of items is {limit}")
    for function in _functions(request):
        require(_format_type(request) == "text", "json mode cannot be combined with tool/function calling")
        schema = function.get("parameters", {})
        require(
            "required" not in schema or "properties" in schema,
            f"invalid JSON schema for tool {function['name']}: "
            "'required' present but 'properties' is missing",
        )
    for index, message in enumerate(request["messages"]):
        _refuse_fields(
            set(message) - _MESSAGE_FIELDS - {"reasoning", "function_call"},
            f"'messages.{index}' : for 'role:{message['role']}' the following must be satisfied"
            f"[('messages.{index}' : property '{{field}}' is unsupported)]",
        )


# Mistral

_MISTRAL_FIELDS = _COMMON_FIELDS | {
    *("random_seed", "metadata", "min_tokens", "repetition_penalty", "top_k", "prediction", "service_tier"),
    *("prompt_logprobs", "top_prompt_logprobs", "prompt_mode", "prompt_cache_key"),
    *("guardrails", "watermarking", "safe_prompt"),
}
_MISTRAL_MESSAGE_FIELDS = {
    "system": {"role", "content"},
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "prefix"},
    "tool": {"role", "content", "tool_call_id", "name"},
}
_MISTRAL_EFFORTS = {
    r"mistral-large-(4|latest)": _LOW_TO_HIGH,
    r"(mistral|magistral)-(small|medium)": ("none", "high"),
    r"(zai-)?glm-": ("low", "high", "max"),
    r"deepseek-v4": ("none", "low", "high", "xhigh", "max"),
    r"ministral|codestral|mistral-large-(3|2512)": (),
}
_MISTRAL_CONTEXTS = {r"mistral-large-(4|latest)": 1_048_576, r"mistral-(small|medium)|ministral": 262_144}
_EXTRA_INPUT = "extra_forbidden: {field}: Extra inputs are not permitted"


def _mistral(request):
    _refuse_fields(set(request) - _MISTRAL_FIELDS, _EXTRA_INPUT)
    temperature = request.get("temperature")
    require((temperature or 0) <= 1.5, "temperature: Input should be less than or equal to 1.5")
    if temperature == 0:
        require(request.get("top_p") in (None, 1), "top_p must be 1 when using greedy sampling.")
    require(
        request.get("service_tier") in (None, "auto", "priority", "fast", "standard_only"),
        "service_tier: Input should be 'auto', 'priority', 'fast' or 'standard_only'",
    )
    _check_effort(
        request,
        _for_model(request, _MISTRAL_EFFORTS),
        "reasoning_effort {effort} is not supported for this model, supported values: [{allowed}]",
    )
    context = _for_model(request, _MISTRAL_CONTEXTS)
    _check_cap(request, context, "{field} of {cap} exceeds the model's context length of {limit}")
    _check_tool_count(request, 128, "Too many tools: the maximum is {limit}")
    require(all("parameters" in each for each in _functions(request)), "parameters: Field required")
    _check_no_developer(request)
    _check_mistral_history(request["messages"])


def _check_mistral_history(messages):
    previous = None
    for message in messages:
        role = message["role"]
        _refuse_fields(set(message) - _MISTRAL_MESSAGE_FIELDS[role], _EXTRA_INPUT)
        if previous in ("assistant", "tool"):
            require(role != "system", f"Unexpected role 'system' after role '{previous}'")
        if role == "assistant":
            require(
                message.get("content") or message.get("tool_calls"),
                "Assistant message must have either content or tool_calls, but not none.",
            )
        for call in message.get("tool_calls") or ():
            _refuse_fields(set(call) - {"id", "type", "function", "index"}, _EXTRA_INPUT)
            require(
                re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]),
                f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
            )
        previous = role
    require(
        previous in ("user", "tool") or messages[-1].get("prefix") or len(messages) == 1,
        f"Expected last role User or Tool (or Assistant with prefix True) for serving but got {previous}",
    )


# Ollama


def _ollama(request):
    _check_effort(request, (*_ALL_EFFORTS, "ultra"), 'invalid reasoning value: "{effort}"')
    if _is_model(request, "llama3"):
        _check_effort(request, ("none",), f'"{request["model"]}" does not support thinking')
    for message in request["messages"]:
        require(
            message.get("content") is not None or message.get("tool_calls") is not None,
            "invalid message content type: <nil>",
        )
        for call in message.get("tool_calls") or ():
            require(_is_json_object(call["function"]["arguments"]), "invalid tool call arguments")
    for part in _parts(request):
        require(part["type"] in ("text", "image_url", "input_audio"), "invalid message format")
        if part["type"] == "image_url":
            require(
                not part["image_url"]["url"].startswith(("http://", "https://")),
                "image URLs are not currently supported, please use base64 encoded data instead",
            )
    for function in _functions(request):
        schema = function.get("parameters", {})
        require(isinstance(schema.get("type", ""), str), "json: cannot unmarshal array into a Go string")
        _check_go_struct(schema)


def _is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _check_go_struct(schema):
    """Refuses a schema that doesn't decode into Ollama's `ToolProperty`."""
    require(isinstance(schema, dict), "json: cannot unmarshal bool into Go value of type api.ToolProperty")
    require(isinstance(schema.get("required", []), list), "json: cannot unmarshal bool into a Go []string")
    for inner in [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]:
        _check_go_struct(inner)


# vLLM and llama.cpp, which both apply the model's own chat template


def _vllm(request):
    _check_effort(request, _ALL_EFFORTS, "reasoning_effort: Input should be one of {allowed}")
    require(
        request.get("logprobs") or not request.get("top_logprobs"),
        "when using `top_logprobs`, `logprobs` must be set to true.",
    )
    if isinstance(choice := request.get("tool_choice"), dict):
        name = choice["function"]["name"]
        require(
            any(function["name"] == name for function in _functions(request)),
            f"The tool `{name}` specified in `tool_choice` does not match any of the specified `tools`",
        )
    # The limit is the server's setting. The fake's server keeps the model's own context length.
    _check_cap(
        request,
        _for_model(request, {r"openai/gpt-oss": 131_072}),
        "{field}={cap} cannot be greater than max_model_len={limit}. Please request fewer output tokens.",
    )
    roles = [message["role"] for message in request["messages"]]
    if "developer" in roles:
        # Only then does vLLM merge the system messages into one.
        roles = ["system", *(role for role in roles if role not in ("system", "developer"))]
    _check_qwen_template(request, roles)


def _llama_cpp(request):
    if request.get("logprobs"):
        streams_tools = request.get("tools") and request.get("stream")
        require(not streams_tools, "logprobs is not supported with tools + stream")
    else:
        require(request.get("top_logprobs") is None, "top_logprobs requires logprobs to be set to true")
    require(
        all(part["type"] not in ("file", "refusal") for part in _parts(request)), "unsupported content[].type"
    )
    for message in _assistant_messages(request):
        require(
            "content" in message or "tool_calls" in message,
            "Assistant message must contain either 'content' or 'tool_calls'!",
        )
    roles = [message["role"] for message in request["messages"]]
    require(
        roles[-2:] != ["assistant"] * 2, "Cannot have 2 or more assistant messages at the end of the list."
    )
    _check_qwen_template(request, roles)


def _check_qwen_template(request, roles):
    if _is_model(request, r"(.*/)?qwen3\.[5-8]"):
        require("system" not in roles[1:], "System message must be at the beginning.")
        require("user" in roles, "No user query found in messages.")
    if _is_model(request, r"(.*/)?qwen3\.8"):
        _check_effort(
            request,
            ("none", "low", "medium", "xhigh"),
            "Unexpected reasoning effort {effort}. Supported types are xhigh (default), medium, and low.",
        )


# DeepSeek


def _deepseek(request):
    _check_no_developer(request)
    _check_cap(request, 393_216, "Invalid max_tokens value, the valid range of max_tokens is [1, {limit}]")
    require(_format_type(request) != "json_schema", "This response_format type is unavailable now")
    thinks = request.get("reasoning_effort") != "none"
    if request.get("thinking"):
        thinks = request["thinking"]["type"] == "enabled"
    if not thinks or not request.get("tools"):
        return
    require(
        request.get("tool_choice") in (None, "auto", "none"),
        "Thinking mode does not support this tool_choice",
    )
    for message in _assistant_messages(request):
        require(
            isinstance(message.get("reasoning_content"), str),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )


# xAI

_XAI_EFFORTS = {
    r"grok-4\.20": (),
    r"grok-4\.3": ("none", *_LOW_TO_HIGH),
    r"grok-4\.5": _LOW_TO_HIGH,
    r"grok-4\.[67]": (*_LOW_TO_HIGH, "xhigh"),
}


def _xai(request):
    unsupported = f"Model {request['model']} does not support parameter"
    require(request.get("presence_penalty") is None, f"{unsupported} presencePenalty.")
    require(request.get("frequency_penalty") is None, f"{unsupported} frequencyPenalty.")
    if _is_model(request, r"grok-(?!4\.20.*non-reasoning)"):
        require(not request.get("stop"), f"{unsupported} stop.")
    efforts = _for_model(request, _XAI_EFFORTS)
    fault = "Invalid reasoning effort: {effort}" if efforts else f"{unsupported} reasoningEffort."
    _check_effort(request, efforts, fault)
    _check_tool_count(
        request,
        350,
        "Maximum tools limit reached. {count} tools have been provided but the maximum is {limit}",
    )
    for function in _functions(request):
        schema = function.get("parameters", {})
        branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        require(
            all(branch.get("type") == "object" for branch in branches),
            f"{function['name']}: tool parameter root must be an object type "
            "(root schema is an anyOf/oneOf union with a non-object branch)",
        )


# Moonshot


def _moonshot(request):
    thinks = (request.get("thinking") or {}).get("type") != "disabled"
    if _is_model(request, "kimi-k") and thinks:
        _check_thinking_kimi(request)
    for position, message in enumerate(request["messages"]):
        if message["role"] == "assistant":
            require(
                message.get("content") or message.get("tool_calls") or message.get("reasoning_content"),
                f"the message at position {position} with role 'assistant' must not be empty",
            )
    for function in _functions(request):
        if "parameters" in function:
            _check_moonshot_schema(function["parameters"])


def _check_thinking_kimi(request):
    for field, fixed in (("temperature", 1), ("top_p", 0.95)):
        require(
            request.get(field) in (None, fixed), f"invalid {field}: only {fixed} is allowed for this model"
        )
    require(request.get("reasoning_effort") != "none", "invalid reasoning_effort: none")
    choice = request.get("tool_choice")
    require(not isinstance(choice, dict), "tool_choice 'specified' is incompatible with thinking enabled")
    if _is_model(request, "kimi-k2"):
        require(choice != "required", "tool_choice 'required' is incompatible with thinking enabled")
    for message in _assistant_messages(request):
        require(
            message.get("reasoning_content") or not message.get("tool_calls"),
            "thinking is enabled but reasoning_content is missing in assistant tool call message",
        )


def _check_moonshot_schema(root):
    require(root.get("type") == "object", 'tools.function.parameters.type is required and must be "object"')
    invalid = "tools.function.parameters is not a valid moonshot flavored json schema, details:"
    for schema in subschemas(root):
        for keyword in ("anyOf", "$ref"):
            require(
                keyword not in schema or "type" not in schema,
                f"{invalid} <when using {keyword}, type should not be defined in the parent schema>",
            )
        require(
            schema.get("$ref", "#/$defs/").startswith("#/$defs/"),
            f"{invalid} <references must start with #/$defs/>",
        )
        for name in schema.get("required", ()):
            require(
                name in schema.get("properties", {}),
                f"{invalid} <required property '{name}' is not defined in properties>",
            )


# Cerebras

_CEREBRAS_FIELDS = _COMMON_FIELDS | {
    *("max_completion_tokens", "min_completion_tokens", "min_tokens", "logit_bias", "seed", "user"),
    *("clear_thinking", "disable_reasoning", "reasoning_format", "model_parameters"),
    *("prediction", "prompt_cache_key", "service_tier"),
}
_CEREBRAS_EFFORTS = {r"gpt-oss": _LOW_TO_HIGH, r"kimi-k3|zai-glm-5\.3": ("low", "high", "max")}


def _cerebras(request):
    _refuse_fields(set(request) - _CEREBRAS_FIELDS, "body.{field}: property 'body.{field}' is unsupported")
    efforts = _for_model(request, _CEREBRAS_EFFORTS, ("none", *_LOW_TO_HIGH, "max"))
    _check_effort(request, efforts, "reasoning_effort: Input should be one of {allowed}")
    require(
        not (request.get("tools") and request.get("response_format")),
        '"tools" is incompatible with "response_format"',
    )
    for index, message in enumerate(request["messages"]):
        path = f"messages.{index}.{message['role']}.{{field}}"
        _refuse_fields(
            set(message) - _MESSAGE_FIELDS - {"reasoning"}, f"{path}: property '{path}' is unsupported"
        )


# Together, Venice and OpenRouter, which serve other makers' models


def _together(request):
    if request.get("context_length_exceeded_behavior") == "truncate":
        return
    # The prompt counts too, so a cap of the whole context is already too large.
    context = _for_model(request, {r"moonshotai/Kimi-K3": 1_048_576, r"Qwen/Qwen3\.5-9B": 262_144})
    _check_cap(
        request,
        context and context - 1,
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= {above}",
    )


_VENICE_FIELDS = _COMMON_FIELDS | {
    *("max_completion_tokens", "max_temp", "min_temp", "min_p", "top_k", "repetition_penalty", "seed"),
    *("prompt_cache_key", "prompt_cache_retention", "reasoning", "stop_token_ids", "user", "fallbacks"),
    *("store", "verbosity", "text", "include", "metadata", "venice_parameters"),
}


def _venice(request):
    _refuse_fields(set(request) - _VENICE_FIELDS, "Unrecognized key(s) in object: '{field}'")
    _check_effort(request, _ALL_EFFORTS, "Invalid enum value. Expected {allowed}, received '{effort}'")
    _check_cap(
        request,
        _for_model(request, {r"llama-3\.3-70b": 4096}),
        f"{{field}} ({{cap}}) exceeds the maximum allowed for model '{request['model']}' ({{limit}})",
    )
    if _is_model(request, "claude-"):
        _check_claude_upstream(request)


def _openrouter(request):
    if _is_model(request, r"anthropic/claude-(opus-5\.6|sonnet-5\.[56])|google/gemini-3\.[5-8]-flash"):
        require(
            request.get("reasoning_effort") != "none",
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
        )
    if _is_model(request, "anthropic/"):
        _check_claude_upstream(request)


def _check_claude_upstream(request):
    """Refuses what Anthropic does, whose errors a reseller passes on."""
    marks = sum("cache_control" in each for each in [request, *request.get("tools", ()), *_parts(request)])
    require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    for function in _functions(request):
        require(
            not {"anyOf", "oneOf", "allOf"} & set(function.get("parameters", {})),
            "input_schema does not support oneOf, allOf, or anyOf at the top level",
        )


RULES = {
    "gemini": _gemini,
    "groq": _groq,
    "mistral": _mistral,
    "ollama": _ollama,
    "vllm": _vllm,
    "deepseek": _deepseek,
    "xai": _xai,
    "moonshot": _moonshot,
    "cerebras": _cerebras,
    "together": _together,
    "venice": _venice,
    "openrouter": _openrouter,
    "llama.cpp": _llama_cpp,
}
