"""Reads the shipped policies and the operator's."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import filter as matching
from pathlib import Path

from msgspec import Struct

from wispgate.config.convert import convert, refuse_unknown_keys
from wispgate.config.environment import expand
from wispgate.config.node import Node, closest, suggestion
from wispgate.config.tool_sets import BUILT_IN_TOOLS
from wispgate.config.yaml_file import read_yaml
from wispgate.core.globs import may_match
from wispgate.policy import Condition, Label, Policy, Rule, Tiers, Verdict
from wispgate.policy.cases import Case
from wispgate.policy.conditions import Kind

_KEYS = ("tiers", "rules", "client_labels", "report_only", "tests")


class _WrittenRule(Struct, frozen=True):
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
    """The operator's are read at once. A shipped one is read when first used, so unused ones cost nothing."""

    def __init__(self, directory: Path | None, setting: Node, variables: Mapping[str, str]) -> None:
        own = own_files(directory, setting)
        self.own = {name: read_policy(read_file(file, variables)) for name, file in own.items()}
        self.files = shipped_files() | own
        self._read = dict(self.own)

    def __getitem__(self, name: str) -> Policy:
        if name not in self._read:
            self._read[name] = read_policy(read_file(self.files[name], {}))
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __eq__(self, other: object) -> bool:
        """Without reading the shipped ones, as a mapping's own comparison would."""
        return isinstance(other, Policies) and self.own == other.own

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def shipped_files() -> dict[str, Path]:
    return _policy_files(Path(__file__).with_name("policies"))


def own_files(directory: Path | None, setting: Node) -> dict[str, Path]:
    try:
        if not directory:
            return {}
        files = _policy_files(directory)
        _refuse_misnamed(directory, shipped_files().keys() - files.keys())
        return files
    except OSError as error:
        raise setting.mistake(f"can't list the directory {directory}: {error.strerror}") from None


def read_file(file: Path, variables: Mapping[str, str]) -> Node:
    root = expand(read_yaml(file), variables)
    refuse_unknown_keys(root, _KEYS)
    if not (root["tiers"].given or root["rules"].given):
        # The defaults may be laxer than what a truncated file held.
        raise root.mistake("this policy is empty; give it `tiers` or `rules`, or delete the file")
    return root


def read_policy(root: Node) -> Policy:
    on_trial = root["report_only"].given and convert(root["report_only"], bool)
    for glob, labels in root["client_labels"].entries().items():
        if not labels.given:
            raise labels.mistake(f"list the labels of {glob}, or write [] for none")
    for verdict in root["tiers"].entries().values():
        if not verdict.given:
            raise verdict.mistake("this is blank; write allow, confirm, approve or deny, or remove the key")
    labelled = convert(root["client_labels"], dict[str, list[Label]])
    return Policy(
        name=root.file.stem,
        tiers=convert(root["tiers"], Tiers),
        rules=tuple(_rule(node, number, on_trial) for number, node in enumerate(root["rules"].items(), 1)),
        client_labels={glob: frozenset(labels) for glob, labels in labelled.items()},
    )


def read_cases(root: Node, tools: Node) -> list[tuple[Node, Case]]:
    """Each case with its place. A tool's tier and labels, where a case leaves them out, are the config's."""
    return [(node, convert(_with_tool_of(node, tools), Case)) for node in root["tests"].items()]


def described(name: str, tools: Node) -> Node:
    """The config's entry for a tool or, failing that, one with a built-in tool's tier and labels."""
    entry = tools[name]
    if entry.given or not (traits := BUILT_IN_TOOLS.get(name)):
        return entry
    labels = entry.holding([entry.holding(label) for label in traits.labels])
    return entry.with_entries(tier=entry.holding(traits.tier), labels=labels)


def _with_tool_of(call: Node, tools: Node) -> Node:
    if call["client"].value is True:
        return call
    tool = described(call["tool"].text(), tools)
    return call.with_entries(**{key: tool[key] for key in ("tier", "labels") if not call[key].given})


def unmatched_globs(policy: Policy, tools: Collection[str], servers: Collection[str]) -> Iterator[str]:
    """Warnings, since a misspelt name leaves its tool to the rules below."""
    own = [*tools, *(f"{name}__*" for name in servers)]
    for rule in policy.rules:
        for glob in rule.tools if not rule.client else ():
            if matching([*tools, *BUILT_IN_TOOLS], glob) or any(may_match(glob, f"{n}__") for n in servers):
                continue
            near = closest(glob, [*own, *BUILT_IN_TOOLS])
            is_set = any(glob == traits.set for traits in BUILT_IN_TOOLS.values())
            if own or near or is_set:  # With no config at hand, any other name may be right.
                fix = "a rule names tools, not sets" if is_set else suggestion(glob, [near] if near else own)
                yield f"{rule.place}: rule {rule.number}: no tool matches {glob}; {fix}"


def _rule(node: Node, number: int, on_trial: bool) -> Rule:
    refuse_unknown_keys(node, _WrittenRule.__struct_fields__)
    for key, entry in node.entries().items():
        # Left out, a key makes the rule wider. That must not happen by accident.
        if entry.value in (None, [], "") and key != "reason":
            raise entry.mistake("this is empty; fill it in, or remove the key")
    if not isinstance(node["tool"].value, list | None):
        node = node.with_entries(tool=node["tool"].holding([node["tool"]]))
    rule = convert(node, _WrittenRule)
    _require_sense(rule, node)
    return Rule(
        number=number,
        place=f"{node.file}:{node.line}",
        tools=tuple(rule.tool or ["*"]),
        client=rule.client,
        when=_condition(node, "when"),
        then=rule.then,
        reason=rule.reason,
        approvers=_condition(node, "approvers"),
        per_run=rule.per_run,
        per_day=rule.per_day,
        report_only=rule.report_only or on_trial,
    )


def _require_sense(rule: _WrittenRule, node: Node) -> None:
    is_capped = rule.per_run or rule.per_day
    if any(not glob or {",", " "} & set(glob) for glob in rule.tool or ()):
        raise node["tool"].mistake("expected a name or a glob; write several as a list, such as [a, b]")
    if not (rule.then or is_capped):
        raise node["then"].mistake("set this to allow, confirm, approve or deny, or give the rule a cap")
    if rule.then == "deny" and is_capped:
        raise node["then"].mistake("a cap refuses by itself once it is reached; remove `then: deny`")
    if rule.approvers and rule.then != "approve":
        raise node["approvers"].mistake("this needs `then: approve`")
    if rule.client and rule.then in ("confirm", "approve"):
        raise node["then"].mistake("a client asks about its own tools itself; use allow or deny")


def _condition(rule: Node, kind: Kind) -> Condition | None:
    with rule[kind].blamed():
        return Condition(rule[kind].text().strip(), kind) if rule[kind].given else None


def _refuse_misnamed(directory: Path, shipped: Collection[str]) -> None:
    """Refuses `default.yaml.bak` or `Default.yaml` on its own, since the shipped policy may be laxer."""
    for file in sorted(directory.iterdir()):
        name, _, suffix = file.name.lower().partition(".")
        if name in shipped and suffix.startswith("y"):
            fix = f"name it {name}.yaml, or move it away to use the shipped policy"
            raise Node(None, file).mistake(f"this doesn't replace the shipped policy {name}; {fix}")


def _policy_files(directory: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(directory.iterdir()):
        # Editors and macOS leave hidden files that have the same suffix.
        if file.suffix.lower() not in (".yaml", ".yml") or file.name.startswith("."):
            continue
        if file.stem in files:
            raise Node(None, file).mistake(
                f"{files[file.stem].name} names the same policy; keep one of the two"
            )
        files[file.stem] = file
    return files
