"""`wispgate policy` tests and explains policies. It only reads files, so it needs no gateway or key."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from click.core import ParameterSource

from wispgate.cli.options import config_option, json_option
from wispgate.cli.terminal import escape, note, print_fields, print_result
from wispgate.core.tool import Tier

if TYPE_CHECKING:
    from wispgate.config.yaml.node import Node

_TIERS = click.Choice(get_args(Tier))
_LABELS = click.Choice(["untrusted", "private", "outbound"])


def _parse_json_object(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError as error:
        raise click.BadParameter(f"""{error}. Write a JSON object, such as '{{"amount": 500}}'.""") from None
    if not isinstance(value, dict):
        raise click.BadParameter("""write a JSON object, such as '{"amount": 500}'.""")
    return value


@click.group()
def policy() -> None:
    """Test policies, and ask them about a call."""


@policy.command()
@click.argument("policies", nargs=-1)
@config_option
def test(policies: tuple[str, ...], config_path: Path) -> None:
    """Run the cases in policy files.

    Each of POLICIES is a file or a policy's name. Without any, the config's own policies are tested.
    """
    from wispgate.config.policy_files import parse_cases, parse_policy, unmatched_glob_warnings

    sources = PolicySources(config_path)
    failed = total = 0
    for root in sources.read(policies):
        loaded = parse_policy(root)
        cases = parse_cases(root, sources.tools)
        failures = [(node, case, failure) for node, case in cases if (failure := case.failure(loaded))]
        for node, case, failure in failures:
            click.echo(escape(f"{node.file}:{node.line}: {case.name or case.tool}: {failure}"))
        click.echo(f"{loaded.name}: {len(cases) - len(failures)} of {len(cases)} cases pass")
        for warning in unmatched_glob_warnings(loaded, sources.tools.entries(), sources.servers):
            note(f"Warning: {warning}")
        deciding_rules = {case.decision(loaded).rule for _, case in cases}
        for rule in loaded.rules:
            if rule.number not in deciding_rules:
                note(f"Warning: {rule.place}: rule {rule.number} decides none of the cases")
        failed += len(failures)
        total += len(cases)
    if not total:
        raise click.ClickException("There are no cases to run. Add some under `tests`.")
    if failed:
        raise click.ClickException(f"{failed} of {total} cases failed.")


@policy.command()
@click.argument("name", metavar="POLICY")
@click.argument("tool")
@click.option("--args", callback=_parse_json_object, metavar="JSON", help="The call's arguments.")
@click.option("--tier", type=_TIERS, help="The tool's tier. Default: the config's.")
@click.option("--label", "labels", type=_LABELS, multiple=True, help="The tool's. Default: the config's.")
@click.option("--client", is_flag=True, help="The tool is one of the client's own.")
@click.option("--user", help="The user's id.")
@click.option("--claims", callback=_parse_json_object, metavar="JSON", help="The user's claims.")
@click.option("--seen", type=_LABELS, multiple=True, help="A label that the conversation has gathered.")
@click.option("--executed", metavar="TOOL", multiple=True, help="A tool that the run has executed.")
@click.option("--said", metavar="TEXT", multiple=True, help="A message of the user's.")
@config_option
@json_option
def explain(name: str, tool: str, config_path: Path, as_json: bool, **options: Any) -> None:
    """Say which rule decides a call, and why.

    POLICY is a file or a policy's name.
    """
    from wispgate.config.policy_files import parse_policy, tool_entry_for
    from wispgate.config.yaml.convert import convert
    from wispgate.policy import Label
    from wispgate.policy.cases import CaseCall, CaseRun, CaseUser, explain_decision

    sources = PolicySources(config_path)
    [root] = sources.read([name])
    tier = options["tier"]
    labels = list(options["labels"]) or None
    if not options["client"] and (configured := tool_entry_for(tool, sources.tools)).is_set:
        tier = tier or _TIERS.convert(configured["tier"].text().strip().lower(), None, None)
        labels = labels or convert(configured["labels"], list[Label])
    if options["client"] == bool(tier):
        unknown = "" if tier else f"{config_path} has no tool {tool}. "
        raise click.UsageError(f"{unknown}Give either --tier or --client.")
    call = CaseCall(
        tool=tool,
        tier=tier,
        client=options["client"],
        labels=labels,
        args=options["args"],
        user=CaseUser(options["user"], options["claims"]),
        run=CaseRun(list(options["seen"]), list(options["executed"])),
        said=list(options["said"]),
    )
    print_result(explain_decision(parse_policy(root), call), as_json, _print_explanation)


def _print_explanation(explained: dict[str, Any]) -> None:
    steps = explained.pop("rules")
    print_fields({key.replace("_", " "): value for key, value in explained.items()})
    for step in steps:
        click.echo(escape(f"  rule {step['rule']} ({step['place']}): {step['outcome']}"))


class PolicySources:
    """A config's policies, tools and MCP server names, read without needing its secrets."""

    def __init__(self, config_path: Path) -> None:
        from wispgate.config.yaml.environment import expand_variables, read_dotenv
        from wispgate.config.yaml.node import Node
        from wispgate.config.yaml.parse import read_yaml

        source = click.get_current_context().get_parameter_source("config_path")
        is_explicit = source != ParameterSource.DEFAULT
        self._variables = {**os.environ, **read_dotenv(config_path.parent / ".env", os.environ)}
        config = read_yaml(config_path) if is_explicit or config_path.exists() else Node(None, config_path)
        self._config = expand_variables(config, self._variables)
        self.tools = self._config["tools"]
        self.servers = [
            server["alias"].text().strip().replace(" ", "_") or name
            for name, server in self._config["mcp_servers"].entries().items()
        ]

    def read(self, names: Sequence[str]) -> "list[Node]":
        """Read the policies with these names or paths, or else all of the config's own."""
        from wispgate.config.policy_files import custom_files, read_policy_file, shipped_files
        from wispgate.config.yaml.node import resolve_path, suggest

        def configured_files() -> dict[str, Path]:
            setting = self._config["policies"]
            directory = setting.text().strip()
            return custom_files(resolve_path(setting.file, directory) if directory else None, setting)

        def find(name: str) -> Path:
            if Path(name).is_file():
                return Path(name)
            known = shipped_files() | configured_files()
            if name not in known:
                raise click.UsageError(f"There is no file or policy {name}; {suggest(name, known)}")
            return known[name]

        files = list(map(find, names) if names else configured_files().values())
        if not files:
            raise click.UsageError(
                f"{self._config.file} has no policies of its own. Name a file or a policy, "
                "or set `policies` there to the directory that holds yours."
            )
        return [read_policy_file(file, self._variables) for file in files]
