"""`wispgate init` copies the starter project into a folder."""

import os
import shlex
from pathlib import Path

import click

_STARTER = Path(__file__).parents[1] / "starter"
_PROJECT_FILES = ("wispgate.yaml", "tasks.py", "skills/tidy-up.md")
# A folder may well have these already, and the starter works without its own.
_OPTIONAL_FILES = (".env.example", ".gitignore")

_FIRST_STEPS = """\
  wispgate serve

Then, in a second terminal in the same folder:

  KEY=$(wispgate keys create --user-id me --tools '*')
  curl http://127.0.0.1:4000/v1/chat/completions -H "Authorization: Bearer $KEY" \\
    -d '{"model": "demo", "messages": [{"role": "user", "content": "What is on my list?"}]}'
  wispgate audit

Calls that write, as in "Add Buy bread", wait for approval at http://127.0.0.1:4000/console/.
Sign in there with the master key, which the first start prints and keeps in .wispgate/master_key.

Or talk to its agent, with no gateway running: wispgate chat

The model "demo" is scripted and works offline. wispgate.yaml shows how to add a real one."""


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(directory: Path) -> None:
    """Write a starter project that runs offline."""
    written = write_starter(directory)
    click.echo(f"Wrote {', '.join(written)} in {directory.resolve()}.")
    if ".gitignore" not in written:
        click.echo("Your .gitignore is as it was. Make sure that it lists .env.")
    click.echo("\nStart the gateway:\n")
    if directory != Path():
        click.echo(f"  cd {shlex.quote(str(directory))}")
    click.echo(_FIRST_STEPS)


def write_starter(directory: Path) -> list[str]:
    """Copy the starter's files, overwriting none, and return the names of those written."""
    missing = [name for name in (*_PROJECT_FILES, *_OPTIONAL_FILES) if not os.path.lexists(directory / name)]
    for name in _PROJECT_FILES:
        if name not in missing:
            raise click.ClickException(
                f"{directory / name} exists, so nothing was written. Name a new folder: wispgate init DIR"
            )
    try:
        for name in missing:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("xb") as file:
                file.write((_STARTER / name).read_bytes())
    except OSError as error:
        raise click.ClickException(f"Can't write in {directory}: {error.strerror}.") from None
    return missing
