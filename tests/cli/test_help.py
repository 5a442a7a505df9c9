import re
from pathlib import Path

import click

from wispgate.cli import main


def test_help_imports_nothing_heavy(shell):
    result = shell.run("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "click" in imported
    assert not imported & {"aiohttp", "asyncio", "httpx", "litestar", "rich", "ruamel", "structlog"}


def test_every_command_and_option_is_documented():
    def names(command):
        yield command.name
        yield from (each.opts[0] for each in command.params if isinstance(each, click.Option))
        for child in getattr(command, "commands", {}).values():
            yield from names(child)

    page = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    assert {name for name in names(main) if not re.search(rf"[ `]{name}[ `]", page)} == {main.name}
