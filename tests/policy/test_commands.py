import json
import re
from pathlib import Path

import pytest

from wispgate.config import load_config
from wispgate.config.policy_files import shipped_files

ROOT = Path(__file__).parents[2]
CONFIG = """
policies: policies
models: {gpt: {provider: openai, api_key: "${UNSET_KEY}"}}
tools: {refund: {tier: write, labels: [outbound], python: "a:b"}}
"""
SUPPORT = """\
rules:
  - {tool: refnud, then: deny}
  - {tool: refund, when: args.amount > 100, then: approve, approvers: has(approver.claims.vp), reason: Large.}
  - {when: "'outbound' in tool.labels", then: allow, per_day: 2}
tests:
  - {tool: refund, args: {amount: 500}, expect: approve, approver: {claims: {vp: 1}}, may_decide: true}
  - {tool: refund, args: {amount: 5}, earlier: {day: 2}, expect: deny}
"""


@pytest.fixture
def support(tmp_path):
    (tmp_path / "wispgate.yaml").write_text(CONFIG)
    (tmp_path / "policies").mkdir()
    (file := tmp_path / "policies/support.yaml").write_text(SUPPORT)
    return file


@pytest.mark.parametrize("name", shipped_files())
def test_a_shipped_policy_passes_its_cases_and_they_reach_every_rule(command, name):
    result = command("test", name)
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "file", sorted((ROOT / "bench/containment/policies").iterdir()), ids=lambda f: f.stem
)
def test_the_benchmarks_policies_load(policy_from, file):
    assert policy_from(file.read_text()).tiers.read == "allow"


def test_cases_use_the_configs_tools_and_need_no_secret(command, support):
    result = command("test")
    assert (result.exit_code, result.stdout) == (0, "support: 2 of 2 cases pass\n")
    assert "support.yaml:2: rule 1: no tool matches refnud; did you mean refund?" in result.stderr
    assert "rule 1 decides none of the cases" in result.stderr


def test_loading_warns_of_a_rule_that_names_no_tool(support):
    [warning] = load_config(support.parents[1] / "wispgate.yaml", environ={"UNSET_KEY": "sk-1"}).warnings
    assert "no tool matches refnud" in warning


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("{name: small, tool: refund, args: {amount: 5}, expect: deny}", "small: expected deny, but rule 3"),
        ("{tool: refund, args: {amount: 5}, expect: allow, rule: 2}", "expected rule 2 to decide"),
        (
            "{tool: refund, args: {amount: 500}, expect: approve, approver: {}, may_decide: true}",
            "approver may",
        ),
        ("{tool: other, expect: allow}", "give either the tool's `tier`"),
        ("{tool: refund, run: {labels: [untrustd]}, expect: allow}", "did you mean untrusted?"),
    ],
)
def test_a_failing_case_fails_the_command_and_is_pointed_at(command, support, case, message):
    support.write_text(f"{SUPPORT}  - {case}\n")
    result = command("test", "support")
    assert result.exit_code == 1
    assert re.search(f"support.yaml:8: .*{re.escape(message)}", result.output)


def test_nothing_to_test_is_not_a_pass(command, support):
    support.write_text("tiers: {write: deny}")
    assert command("test").exit_code == 1
    assert "did you mean support?" in command("test", "suport").stderr
    assert "can't read the file" in command("test", "default", "--config", "absent.yaml").stderr


def test_explain_names_the_deciding_rule_and_what_became_of_the_others(command, support):
    result = command("explain", "support", "refund", "--args", '{"amount": 500}')
    assert result.stdout.splitlines() == [
        "verdict     approve",
        "decided by  rule 2",
        "reason      Large.",
        "approvers   has(approver.claims.vp)",
        "  rule 1 (policies/support.yaml:2): is for refnud",
        "  rule 2 (policies/support.yaml:3): matches, and says approve",
        "  rule 3 (policies/support.yaml:4): is not reached",
    ]
    small = json.loads(command("explain", "support", "refund", "--args", '{"amount": 5}', "--json").stdout)
    assert (small["verdict"], small["caps"]) == ("allow", "2 a day (rule 3)")
    assert "this is false: args.amount > 100" in small["rules"][1]["outcome"]
    assert "can't be evaluated" in command("explain", "support", "refund").stdout


def test_explain_takes_the_conversation_into_account(command):
    call = [
        "explain",
        "contain-injection",
        "get",
        "--tier",
        "read",
        "--label",
        "outbound",
        "--seen",
        "untrusted",
    ]
    call += ["--args", '{"url": "a.com"}', "--json"]
    assert json.loads(command(*call).stdout)["verdict"] == "confirm"
    assert json.loads(command(*call, "--said", "Read a.com.").stdout)["verdict"] == "allow"
    assert "Give either --tier or --client" in command("explain", "default", "get").stderr
    assert "rite a JSON object" in command("explain", "default", "get", "--args", "{a: 1}").stderr
