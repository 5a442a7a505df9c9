"""Translates LiteLLM's `mcp_servers`. Wispgate has the same block, with many of the same keys."""

import glob
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace

from wispgate.config.importers.litellm.tracking import TrackedSection, take_first, unused_setting_warnings
from wispgate.config.schema.tools import McpServerConfig
from wispgate.config.validate.tools import OAUTH_KEYS
from wispgate.config.yaml.convert import parse_choice, refuse_misspelled_keys
from wispgate.config.yaml.environment import first_set
from wispgate.config.yaml.node import Node, Unresolved

_NATIVE_KEYS = McpServerConfig.__struct_fields__
# An entry with any of these is LiteLLM's, whatever the rest of the file is.
_LITELLM_KEYS = (
    "transport", "alias", "auth_type", "auth_value", "authentication_token", "oauth2_flow", "static_headers",
    "allowed_tools", "disallowed_tools", "allowed_params", "token_validation", "available_on_public_internet",
    "access_groups", "allow_all_keys", "allow_elicitation", "allow_sampling", "delegate_auth_to_upstream",
    "env_vars", "extra_headers", "instructions", "is_byok", "max_concurrent_requests", "mcp_info",
    "oauth_passthrough", "registration_url", "server_id", "spec_path", "spec_version",
    "token_endpoint_auth_method", "upstream_token_header",
)  # fmt: skip
# LiteLLM has these and `OAUTH_KEYS` too, and ignores them where the transport or auth_type doesn't use them.
_COMMAND_KEYS = ("command", "args", "env")

_SCHEMES = {"api_key": "", "authorization": "", "bearer_token": "Bearer", "basic": "Basic", "token": "token"}
_FLOWS = {"authorization_code": "oauth", "client_credentials": "client_credentials"}
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "apikey")
_NOT_FORWARDED = "a caller's own credential is never passed on; give the server one, or use `auth: oauth`"
_UNSUPPORTED_AUTH = {
    "aws_sigv4": "requests are not signed for AWS",
    "oauth2_token_exchange": "a caller's token is not exchanged for another",
    "oauth2_id_jag": "a caller's token is not exchanged for another",
    "true_passthrough": _NOT_FORWARDED,
    "oauth_delegate": _NOT_FORWARDED,
}
_UNSUPPORTED_KEYS = {
    "spec_path": "tools are not made from an OpenAPI spec; list its operations under `tools`",
    "env_vars": "headers are not filled in from env_vars; write their values in static_headers",
    "upstream_token_header": "a credential goes in its usual header; put a fixed one in static_headers",
    "is_byok": _NOT_FORWARDED,
}


def translate_servers(
    root: Node, variables: Mapping[str, str], warnings: list[str], *, in_litellm: bool
) -> Node:
    """Translate LiteLLM's entries. In other files, one without LiteLLM's keys gets our stricter checks."""
    public_url = _public_url(root, variables)
    servers: dict[str, Node] = {}
    sections = []
    for name, node in root["mcp_servers"].entries().items():
        if in_litellm or any(key in _LITELLM_KEYS for key in node.entries()):
            server = _LiteLLMServer(name, node)
            if reason := server.skip_reason(has_public_url=public_url.is_set):
                warnings.append(node.warning(f"this server is skipped: {reason}"))
                continue
            name = server.name(warnings)
            node = server.translate()
            sections.append(server.section)
            if server.signs_users_in():
                root = root.with_entries(public_url=public_url)
        if name in servers:
            raise node.error(f"{servers[name].key} goes by the same name; give one of them another alias")
        servers[name] = node
    warnings.extend(unused_setting_warnings(sections))
    return root.with_entries(mcp_servers=root["mcp_servers"].with_value(servers))


def _public_url(root: Node, variables: Mapping[str, str]) -> Node:
    node = root["public_url"]
    name = "PROXY_BASE_URL"
    return node if node.is_set else replace(node, value=first_set(variables, name) or None, variable=name)


class _LiteLLMServer:
    """One entry of LiteLLM's `mcp_servers`."""

    def __init__(self, key: str, node: Node) -> None:
        self._key = key
        self._node = node
        self.section = TrackedSection("mcp_servers", node)
        # A mere warning about `disalowed_tools` would leave those tools open.
        refuse_misspelled_keys(node, (*_NATIVE_KEYS, *_LITELLM_KEYS), cutoff=0.8)
        default = "stdio" if node["command"].is_set and not node["url"].is_set else "http"
        self._transport = parse_choice(self.section.take("transport"), ("http", "stdio", "sse"), default)
        self._auth_type = "none"
        if self._transport != "stdio" and not node["auth"].is_set:
            types = ("none", "oauth2", *_SCHEMES, *_UNSUPPORTED_AUTH)
            self._auth_type = parse_choice(self.section.take("auth_type"), types, "none")

    def skip_reason(self, *, has_public_url: bool) -> str | None:
        """Return why it can't be served, or None if it can."""
        for key, reason in _UNSUPPORTED_KEYS.items():
            if self._node[key].value:
                return reason
        if self._needs_callers_credential():
            return _NOT_FORWARDED
        if self.signs_users_in() and not has_public_url:
            return "users who sign in need an address to come back to; set `public_url` to the gateway's"
        return _UNSUPPORTED_AUTH.get(self._auth_type)

    def signs_users_in(self) -> bool:
        return self._auth_type == "oauth2" and self._flow() == "authorization_code"

    def name(self, warnings: list[str]) -> str:
        """Return the prefix of its tools' names. As in LiteLLM, an alias replaces the key."""
        alias = self.section.take("alias")
        original = alias.stripped() or self._key
        name = re.sub(r"[^A-Za-z0-9-]+", "_", original)[:40].strip("_")
        location = alias if alias.is_set else self._node
        if not name:
            raise location.error("this begins its tools' names; write it in ASCII letters, digits, - and _")
        if name != original:
            message = f"this doesn't fit in a tool's name, so its tools begin {name}__"
            warnings.append(location.warning(message))
        return name

    def translate(self) -> Node:
        unused = self._unused_keys()
        native = {key: self.section.take(key) for key in _NATIVE_KEYS if key not in unused}
        server = self._node.with_value(native).with_entries(allow=self._allow(), deny=self._deny())
        if self._transport == "stdio":
            return server
        if self._auth_type == "oauth2":
            server = server.with_entries(auth=self._node["auth_type"].with_value(_FLOWS[self._flow()]))
        return server.with_entries(headers=self._headers(), scopes=_split_scopes(server["scopes"]))

    def _unused_keys(self) -> tuple[str, ...]:
        unused: tuple[str, ...] = ("url",) if self._transport == "stdio" else _COMMAND_KEYS
        if self._node["auth"].is_set:
            return unused
        if self._auth_type != "oauth2":
            return (*unused, *OAUTH_KEYS)
        if not self.signs_users_in():
            return (*unused, "authorization_url")
        # Without a client, it takes discovery to learn where to register one.
        return unused if self._node["client_id"].is_set else (*unused, "authorization_url", "token_url")

    def _needs_callers_credential(self) -> bool:
        node = self._node
        if self._transport == "stdio":
            values = (entry.value for entry in node["env"].entries().values())
            return any(isinstance(value, Unresolved) and value.text.startswith("${X-") for value in values)
        native = (*node["static_headers"].entries(), *node["headers"].entries())
        if node["auth"].is_set or any(name.lower() in _CREDENTIAL_HEADERS for name in native):
            return False
        if self._auth_type in _SCHEMES:
            return not (node["auth_value"].is_set or node["authentication_token"].is_set)
        forwarded = node["extra_headers"].items() if isinstance(node["extra_headers"].value, list) else []
        is_forwarded = any(name.stripped().lower() in _CREDENTIAL_HEADERS for name in forwarded)
        return self._auth_type == "none" and is_forwarded

    def _flow(self) -> str:
        node = self._node
        flow = self.section.take("oauth2_flow")
        may_be_shared = node["client_secret"].is_set and not node["authorization_url"].is_set
        if not flow.is_set and node["token_url"].is_set and may_be_shared:
            # LiteLLM's versions read this in different ways.
            raise flow.error(
                "set it to client_credentials for one account that all users share, "
                "or to authorization_code to have each sign in"
            )
        return parse_choice(flow, _FLOWS, "authorization_code")

    def _headers(self) -> Node:
        native = self._node["headers"]
        static = self.section.take("static_headers")
        headers = native.entries()
        for defaults in (static.entries(), self._credential()):
            names = {name.lower() for name in headers}
            headers = {name: value for name, value in defaults.items() if name.lower() not in names} | headers
        return (static if static.is_set else native).with_value(headers)

    def _credential(self) -> dict[str, Node]:
        if self._auth_type not in _SCHEMES:
            return {}
        node = take_first((self.section, "authentication_token"), (self.section, "auth_value"))
        if not node.is_set:
            return {}
        value = node.stripped()
        if self._auth_type == "basic":
            value = b64encode(value.encode(errors="surrogateescape")).decode()
        name = "X-API-Key" if self._auth_type == "api_key" else "Authorization"
        return {name: node.with_value(f"{_SCHEMES[self._auth_type]} {value}")}

    def _allow(self) -> Node:
        native = self._node["allow"]
        allowed = self.section.take("allowed_tools")
        if not allowed.items():  # in LiteLLM, an empty list allows everything
            return native
        if native.is_set:
            raise native.error("allowed_tools says this too; keep one of the two")
        tools = self._with_unprefixed(allowed)
        return allowed.with_value([tool.with_value(glob.escape(tool.text())) for tool in tools])

    def _deny(self) -> Node:
        native = self._node["deny"]
        denied = self._with_unprefixed(self.section.take("disallowed_tools"))
        return native.with_value(native.items() + denied)

    def _with_unprefixed(self, listed: Node) -> list[Node]:
        """Add the bare name of each tool that is listed as LiteLLM's clients see it: `SERVER-TOOL`."""
        prefixes = {self._key, self._node["alias"].stripped().replace(" ", "_")} - {""}
        return listed.items() + [
            tool.with_value(name.removeprefix(f"{prefix}-"))
            for tool in listed.items()
            for prefix in sorted(prefixes)
            if (name := tool.stripped()).startswith(f"{prefix}-")
        ]


def _split_scopes(node: Node) -> Node:
    """Split on whitespace: LiteLLM also accepts one string, and drops blank scopes."""
    scopes = [item.with_value(scope) for item in node.as_list() for scope in item.text().split()]
    return node.with_value(scopes)
