"""Reads policy files: the shipped ones in `policies/`, and the operator's custom ones."""

import fnmatch
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from wispgate.config.schema.built_ins import BUILT_IN_TOOLS
from wispgate.config.yaml.convert import convert, refuse_unknown_keys
from wispgate.config.yaml.environment import expand_variables
from wispgate.config.yaml.node import Node, closest_match, suggest
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.globs import may_match
from wispgate.policy import Condition, Label, Policy, Rule, Tiers, Verdict
from wispgate.policy.cases import Case
from wispgate.policy.conditions import ConditionKind

_POLICY_KEYS = ("tiers", "rules", "client_labels", "report_only", "tests")


class _RuleConfig(Struct, frozen=True):
    tool: list[str] | None = None
    client: bool = False
    when: str | None = None
    then: Verdict | None = None
    reason: str = ""
    approvers: str | None = None
    per_run: int | None = None
    per_day: int | None = None
    report_only: bool = False


class Policies(Mapping[str, Policy]):
    """The policies by name. Custom ones are read at once, and shipped ones when first used."""

    def __init__(self, directory: Path | None, setting: Node, variables: Mapping[str, str]) -> None:
        custom = custom_files(directory, setting)
        self.custom = {name: parse_policy(read_policy_file(file, variables)) for name, file in custom.items()}
        self.files = shipped_files() | custom
        self._cache = dict(self.custom)

    def __getitem__(self, name: str) -> Policy:
        if name not in self._cache:
            self._cache[name] = parse_policy(read_policy_file(self.files[name], {}))
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __eq__(self, other: object) -> bool:
        """Compare only the custom policies. `Mapping.__eq__` would read every shipped one."""
        return isinstance(other, Policies) and self.custom == other.custom

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def shipped_files() -> dict[str, Path]:
    return _list_policy_files(Path(__file__).with_name("policies"))


def custom_files(directory: Path | None, setting: Node) -> dict[str, Path]:
    if not directory:
        return {}
    try:
        files = _list_policy_files(directory)
        _refuse_misnamed(directory, shipped_files().keys() - files.keys())
        return files
    except OSError as error:
        raise setting.error(f"can't list the directory {directory}: {error.strerror}") from None


def read_policy_file(file: Path, variables: Mapping[str, str]) -> Node:
    root = expand_variables(read_yaml(file), variables)
    refuse_unknown_keys(root, _POLICY_KEYS)
    if not (root["tiers"].is_set or root["rules"].is_set):
        # The defaults may be laxer than what a truncated file held.
        raise root.error("this policy is empty; give it `tiers` or `rules`, or delete the file")
    return root


def parse_policy(root: Node) -> Policy:
    report_only = root["report_only"].is_set and convert(root["report_only"], bool)
    for glob, labels in root["client_labels"].entries().items():
        if not labels.is_set:
            raise labels.error(f"list the labels of {glob}, or write [] for none")
    for verdict in root["tiers"].entries().values():
        if not verdict.is_set:
            raise verdict.error("this is blank; write allow, confirm, approve or deny, or remove the key")
    client_labels = convert(root["client_labels"], dict[str, list[Label]])
    numbered_rules = enumerate(root["rules"].items(), 1)
    return Policy(
        name=root.file.stem,
        tiers=convert(root["tiers"], Tiers),
        rules=tuple(_parse_rule(node, number, report_only) for number, node in numbered_rules),
        client_labels={glob: frozenset(labels) for glob, labels in client_labels.items()},
    )


def parse_cases(root: Node, tools: Node) -> list[tuple[Node, Case]]:
    """Return a policy's test cases with their nodes. A tool's tier and labels default to the config's."""
    return [(node, convert(_with_tool_defaults(node, tools), Case)) for node in root["tests"].items()]


def tool_entry_for(name: str, tools: Node) -> Node:
    """Return the config's entry for a tool, or else one with a built-in tool's tier and labels."""
    entry = tools[name]
    if entry.is_set or not (traits := BUILT_IN_TOOLS.get(name)):
        return entry
    labels = entry.with_value([entry.with_value(label) for label in traits.labels])
    return entry.with_entries(tier=entry.with_value(traits.tier), labels=labels)


def _with_tool_defaults(call: Node, tools: Node) -> Node:
    if call["client"].value is True:
        return call
    tool = tool_entry_for(call["tool"].text(), tools)
    return call.with_entries(**{key: tool[key] for key in ("tier", "labels") if not call[key].is_set})


def unmatched_glob_warnings(
    policy: Policy, tools: Collection[str], servers: Collection[str]
) -> Iterator[str]:
    """Yield a warning for each glob that matches no tool: its tool would fall through to later rules."""
    configured = [*tools, *(f"{name}__*" for name in servers)]
    for rule in policy.rules:
        for glob in rule.tools if not rule.client else ():
            matches_server = any(may_match(glob, f"{server}__") for server in servers)
            if matches_server or fnmatch.filter([*tools, *BUILT_IN_TOOLS], glob):
                continue
            match = closest_match(glob, [*configured, *BUILT_IN_TOOLS])
            names_set = any(glob == traits.set for traits in BUILT_IN_TOOLS.values())
            if configured or match or names_set:  # Without a config, any other name may be valid.
                choices = [match] if match else configured
                fix = "a rule names tools, not sets" if names_set else suggest(glob, choices)
                yield f"{rule.place}: rule {rule.number}: no tool matches {glob}; {fix}"


def _parse_rule(node: Node, number: int, report_only: bool) -> Rule:
    refuse_unknown_keys(node, _RuleConfig.__struct_fields__)
    for key, entry in node.entries().items():
        # An omitted key widens the rule, which must not happen by accident.
        if entry.value in (None, [], "") and key != "reason":
            raise entry.error("this is empty; fill it in, or remove the key")
    if node["tool"].is_set:
        node = node.with_entries(tool=node["tool"].with_value(node["tool"].as_list()))
    rule = convert(node, _RuleConfig)
    _check_rule(rule, node)
    return Rule(
        number=number,
        place=f"{node.file}:{node.line}",
        tools=tuple(rule.tool or ["*"]),
        client=rule.client,
        when=_parse_condition(node, "when"),
        then=rule.then,
        reason=rule.reason,
        approvers=_parse_condition(node, "approvers"),
        per_run=rule.per_run,
        per_day=rule.per_day,
        report_only=rule.report_only or report_only,
    )


def _check_rule(rule: _RuleConfig, node: Node) -> None:
    is_capped = rule.per_run or rule.per_day
    if any(not glob or {",", " "} & set(glob) for glob in rule.tool or ()):
        raise node["tool"].error("expected a name or a glob; write several as a list, such as [a, b]")
    if not (rule.then or is_capped):
        raise node["then"].error("set this to allow, confirm, approve or deny, or give the rule a cap")
    if rule.then == "deny" and is_capped:
        raise node["then"].error("a cap refuses by itself once it is reached; remove `then: deny`")
    if rule.approvers and rule.then != "approve":
        raise node["approvers"].error("this needs `then: approve`")
    if rule.client and rule.then in ("confirm", "approve"):
        raise node["then"].error("a client asks about its own tools itself; use allow or deny")


def _parse_condition(rule: Node, kind: ConditionKind) -> Condition | None:
    return rule[kind].parse(lambda text: Condition(text, kind)) if rule[kind].is_set else None


def _refuse_misnamed(directory: Path, shipped: Collection[str]) -> None:
    """Refuse a lone `default.yaml.bak` or `Default.yaml`, since the shipped policy may be laxer."""
    for file in sorted(directory.iterdir()):
        name, _, suffix = file.name.lower().partition(".")
        if name in shipped and suffix.startswith("y"):
            fix = f"name it {name}.yaml, or move it away to use the shipped policy"
            raise Node(None, file).error(f"this doesn't replace the shipped policy {name}; {fix}")


def _list_policy_files(directory: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(directory.iterdir()):
        # Editors and macOS leave hidden files that have the same suffix.
        if file.suffix.lower() not in (".yaml", ".yml") or file.name.startswith("."):
            continue
        if file.stem in files:
            other = files[file.stem].name
            raise Node(None, file).error(f"{other} names the same policy; keep one of the two")
        files[file.stem] = file
    return files
