"""`wispgate chat` and `wispgate run`."""

import sys
from contextlib import redirect_stdout, suppress
from typing import Any

import click

from wispgate.cli.options import config_option, json_option, together
from wispgate.cli.terminal import interruptible, note, print_json, prose

_options = together(
    click.option("--model", "-m", help="An agent or a model. Default: the only agent, else the only model."),
    click.option("--user", help="Whom to act as, without --url or --key. Default: local."),
    click.option("--yes", "-y", is_flag=True, help="Give every confirmation that the user is asked for."),
    config_option,
    click.option("--url", envvar="WISPGATE_URL", help="A running gateway. Default: work from the config."),
    click.option("--key", help="The credential to call with. Default: --user's; with --url, the master key."),
)


@click.command()
@_options
def chat(**options: Any) -> None:
    """Talk to an agent or a model. Ctrl-C cancels a turn, and Ctrl-D leaves."""
    from wispgate.cli.chat.conversation import open_conversation
    from wispgate.cli.chat.screen import Screen

    is_live = sys.stdin.isatty()
    with open_conversation(Screen(streams_answer=True), **options) as conversation:
        if is_live:
            note(f"Talking to {conversation.model}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
        while (text := _next_line(is_live)) is not None:
            try:
                if text.strip() and (error := conversation.say(text).error):
                    raise click.ClickException(error)
            except KeyboardInterrupt:
                if not is_live:
                    raise
                note("Cancelled.")
            except click.ClickException as failure:
                if not is_live:
                    raise
                failure.show()


@click.command()
@click.argument("prompt", default="")
@json_option
@_options
def run(prompt: str, as_json: bool, **options: Any) -> None:
    """Print the answer to PROMPT, which whatever is piped in is added to."""
    from wispgate.cli.chat.conversation import open_conversation
    from wispgate.cli.chat.screen import Screen

    text = "\n\n".join(part for part in (prompt, _piped()) if part.strip())
    if not text:
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    # What a Python tool prints is no part of the answer.
    with redirect_stdout(sys.stderr), open_conversation(Screen(streams_answer=False), **options) as talk:
        outcome = talk.say(text)
    if as_json:
        print_json(outcome.as_json())
    elif outcome.response:
        click.echo(prose(outcome.response), nl=not outcome.response.endswith("\n"))
    if outcome.error:
        raise click.ClickException(outcome.error)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    return _decoded(sys.stdin.buffer.read())


def _decoded(piped: bytes) -> str:
    try:
        return piped.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("What was piped in is not UTF-8 text.") from None


def _next_line(is_live: bool) -> str | None:
    if not is_live:
        line = sys.stdin.buffer.readline()
        return _decoded(line).rstrip("\r\n") if line else None
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` editing and history)
    try:
        with interruptible():
            return input("> ")
    except KeyboardInterrupt:
        note("")
        return ""
    except UnicodeDecodeError:
        note("That line is not in the terminal's encoding.")
        return ""
    except EOFError:
        note("")
        return None
