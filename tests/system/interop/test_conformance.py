"""Every client scenario that the official conformance suite requires, played by a real gateway."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.system.interop.peers import HERE, NODE, PACKAGES, script

REQUIRED = {"2026-07-28": 32, "2025-11-25": 18}
WRONG_ISSUER = "did not come from the authorization server that was asked"
# A client that does nothing passes these too, so each says what the user must have been told.
REFUSALS = {
    "auth/scope-retry-limit": "after 3 sign-ins",
    "auth/resource-mismatch": "describes another resource",
    "auth/metadata-issuer-mismatch": "names another issuer",
    "auth/iss-supported-missing": WRONG_ISSUER,
    "auth/iss-wrong-issuer": WRONG_ISSUER,
    "auth/iss-unexpected": WRONG_ISSUER,
    "auth/iss-normalized": WRONG_ISSUER,
}


def scenarios():
    for revision, count in REQUIRED.items():
        listing = PACKAGES / "conformance" / "requirements" / f"{revision}.yaml"
        names = yaml.safe_load(listing.read_text())["client"]
        assert len(names) == count
        yield from ((revision, name) for name in names)


@pytest.mark.parametrize(("revision", "scenario"), list(scenarios()))
def test_a_required_scenario_passes(tmp_path, revision, scenario):
    command = [
        *(*NODE, script("conformance"), "client"),
        *("--command", f"{sys.executable} -m tests.system.interop.conformance_driver"),
        *("--scenario", scenario, "--spec-version", revision),
        *("--timeout", "90000", "--output-dir", tmp_path),
    ]
    suite = subprocess.run(command, cwd=HERE.parents[2], capture_output=True, text=True, timeout=120)
    assert suite.returncode == 0, suite.stdout[-3000:] + suite.stderr[-3000:]

    [checks], [printed] = tmp_path.rglob("checks.json"), tmp_path.rglob("stdout.txt")
    assert {each["status"] for each in json.loads(checks.read_text())} - {"INFO", "SKIPPED"} == {"SUCCESS"}
    report = json.loads(printed.read_text())
    assert report["server"]["error"] is None
    last_calls = {each["tool"]: each for each in report["calls"]}.values()
    failures = [each["told"] for each in last_calls if each["status"] != "executed"]
    if reason := REFUSALS.get(scenario):
        assert len(failures) == 1 and reason in failures[0]
    else:
        assert failures == []
