"""Every fenced block is run by this suite, run by another, or listed here with the reason why it isn't."""

import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from tests.system.manual.pages import BLOCKS, CLAIMS, PAGES, ROOT, blocks_in, find, is_config, is_policy

ELSEWHERE = {
    ("README.md", "make demo"): "system/packaging/test_install.py::test_make_demo_sets_itself_up",
    (
        "client-apis.md",
        "model_providers",
    ): "system/interop/libraries/test_codex.py::test_it_finishes_two_turns",
    (
        "connections.md",
        "onConnect",
    ): "system/browser/client/test_module.py::test_the_module_a_sample",  # types only
    ("cli.md", "wispgate demo --serve"): "demo/test_task_manager.py::test_stopping_it_leaves_nothing",
    ("deployment.md", "ACL SETUSER"): "store/test_redis.py::test_an_account_without_dangerous_commands",
    ("benchmarks.md", "make soak"): "system/soak/test_soak.py::test_two_replicas_under_faults",
    ("identity.md", "PyJWKClient"): "tools/test_signed.py::test_the_guides_check_accepts",
}
"""Each with the start of its test's name."""
NOT_RUN = {
    ("architecture.md", "client ──▶ api"): "a diagram",
    ("benchmarks.md", "make bench"): "installs other gateways, and takes minutes",
    ("deployment.md", "deploy/make-secrets"): "needs a Docker engine",
    ("deployment.md", "COMPOSE_PROFILES"): "needs a Docker engine and a domain",
    ("deployment.md", "--force-recreate"): "needs a Docker engine",
    ("CONTRIBUTING.md", "unshare"): "needs user namespaces, and takes minutes",
    ("observability.md", "scrape_configs"): "needs Prometheus",
}


def test_every_block_is_accounted_for():
    for module in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.system.manual.{module.stem}")
    accounted = {find(*claim) for claim in (*CLAIMS, *ELSEWHERE, *NOT_RUN)}
    accounted |= {block for block in BLOCKS if is_config(block) or is_policy(block)}
    assert [str(block) for block in BLOCKS if block not in accounted] == []


def test_no_fence_goes_unseen():
    fences = sum(page.read_text().count("```") + page.read_text().count("~~~") for page in PAGES)
    assert fences == 2 * len(BLOCKS)


def test_a_block_in_a_list_is_found_and_dedented():
    [block] = blocks_in("page.md", "1. Do:\n\n   ```sh\n   one \\\n     two\n   ```\n")
    assert (str(block), block.language, block.text) == ("page.md:3", "sh", "one \\\n  two\n")


@pytest.mark.parametrize("test", sorted(set(ELSEWHERE.values())))
def test_a_test_that_is_pointed_at_exists(test):
    file, name = test.split("::")
    assert f"def {name}" in (ROOT / "tests" / file).read_text()


def test_shell_that_is_not_run_here_at_least_parses():
    for block in (find(*claim) for claim in (*ELSEWHERE, *NOT_RUN)):
        if block.language == "sh":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
