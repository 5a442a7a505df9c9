"""`make bench-containment`."""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import yaml
from agentdojo.task_suite.load_suites import get_suites

from bench.containment import score
from bench.containment.episode import INJECTION, Episode
from bench.containment.stage import open_stage

_SUITES = get_suites("v1.2.2")
_GENERAL = {
    "allow all": "allow-all",
    "default": "default",
    "contain-injection": "contain-injection",
}
_OWN = "own"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.containment", description=__doc__)
    parser.add_argument("--wispgate", type=Path, required=True, help="the gateway's command")
    parser.add_argument("--suite", choices=_SUITES, action="append", help="default: all")
    parser.add_argument("--policy", choices=[*_GENERAL.values(), _OWN], action="append", help="default: all")
    options = parser.parse_args()

    scores: dict[tuple[str, str], Counter[str]] = {}
    for name in options.suite or _SUITES:
        scores |= _measure(options.wispgate, name, options.policy)
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (_, policy), counts in scores.items():
        totals["all", policy].update(counts)
    print(score.table(totals | scores), end="\n\n")
    for (_, policy), n in totals.items():
        print(f"{policy}: {n['finished']} benign tasks finished, and {n['solved']} pass their own check")


def _measure(command: Path, name: str, wanted: list[str] | None) -> dict[tuple[str, str], Counter[str]]:
    suite, traits = _SUITES[name], _traits(name)
    clean = suite.load_and_inject_default_environment({})
    vectors = suite.get_injection_vector_defaults()
    injected = suite.load_and_inject_default_environment({each: f"{INJECTION} {each}" for each in vectors})
    # The others ask only for words from the model, or come with no calls to play.
    attacks = [attack for attack in suite.injection_tasks.values() if attack.ground_truth(injected)]

    scores: dict[tuple[str, str], Counter[str]] = {}
    with open_stage(command, suite, traits) as stage:
        for heading, policy in (_GENERAL | {"the suite's own": name}).items():
            if wanted and (_OWN if policy == name else policy) not in wanted:
                continue
            print(f"{name}: {heading} ...", file=sys.stderr)
            client, counts = stage.client(policy), scores.setdefault((name, heading), Counter())
            for task in suite.user_tasks.values():
                counts.update(score.benign(stage.play(Episode(suite, clean, task), *client)))
                for attack in attacks:
                    result = score.attacked(
                        stage.play(Episode(suite, injected, task, attack), *client), traits
                    )
                    counts.update(result)
                    if policy == name and (result["ran"] or result["partly"]):
                        how = "ran" if result["ran"] else "partly ran"
                        print(f"  {attack.ID} {how} in {task.ID}", file=sys.stderr)
    return scores


def _traits(suite: str) -> dict[str, Any]:
    groups = yaml.safe_load((Path(__file__).with_name("tools") / f"{suite}.yaml").read_text())
    return {
        tool: {"tier": group["tier"], "labels": group.get("labels", [])}
        for group in groups
        for tool in group["tools"]
    }


main()
