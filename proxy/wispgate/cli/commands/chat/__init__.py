"""`wispgate chat` and `wispgate run` talk to an agent or a model. Start at `conversation.py`."""

import sys
from contextlib import redirect_stdout, suppress
from typing import Any

import click

from wispgate.cli.options import combine, config_option, json_option
from wispgate.cli.terminal import escape_multiline, interruptible, note, print_json

_chat_options = combine(
    click.option("--model", "-m", help="An agent or a model. Default: the only agent, else the only model."),
    click.option("--user", help="Whom to act as, without --url or --key. Default: local."),
    click.option("--yes", "-y", is_flag=True, help="Give every confirmation that the user is asked for."),
    config_option,
    click.option("--url", envvar="WISPGATE_URL", help="A running gateway. Default: work from the config."),
    click.option("--key", help="The credential to call with. Default: --user's; with --url, the master key."),
)


@click.command()
@_chat_options
def chat(**options: Any) -> None:
    """Talk to an agent or a model. Ctrl-C cancels a turn, and Ctrl-D leaves."""
    from wispgate.cli.commands.chat.conversation import open_conversation
    from wispgate.cli.commands.chat.screen import Transcript

    is_interactive = sys.stdin.isatty()
    with open_conversation(Transcript(streams_answer=True), **options) as conversation:
        if is_interactive:
            note(f"Talking to {conversation.model}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
        while (text := _read_line(is_interactive)) is not None:
            try:
                if text.strip() and (error := conversation.send(text).error):
                    raise click.ClickException(error)
            except KeyboardInterrupt:
                if not is_interactive:
                    raise
                note("Cancelled.")
            except click.ClickException as failure:
                if not is_interactive:
                    raise
                failure.show()


@click.command()
@click.argument("prompt", default="")
@json_option
@_chat_options
def run(prompt: str, as_json: bool, **options: Any) -> None:
    """Print the answer to PROMPT, which whatever is piped in is added to."""
    from wispgate.cli.commands.chat.conversation import open_conversation
    from wispgate.cli.commands.chat.screen import Transcript

    piped = "" if sys.stdin is None or sys.stdin.isatty() else _decode(sys.stdin.buffer.read())
    text = "\n\n".join(part for part in (prompt, piped) if part.strip())
    if not text:
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    transcript = Transcript(streams_answer=False)
    # What a Python tool prints is no part of the answer.
    with redirect_stdout(sys.stderr), open_conversation(transcript, **options) as conversation:
        outcome = conversation.send(text)
    if as_json:
        print_json(outcome.to_json())
    elif outcome.response:
        click.echo(escape_multiline(outcome.response), nl=not outcome.response.endswith("\n"))
    if outcome.error:
        raise click.ClickException(outcome.error)


def _decode(piped: bytes) -> str:
    try:
        return piped.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("What was piped in is not UTF-8 text.") from None


def _read_line(is_interactive: bool) -> str | None:
    """Read the user's next message, or return None at the end of input."""
    if not is_interactive:
        line = sys.stdin.buffer.readline()
        return _decode(line).rstrip("\r\n") if line else None
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` editing and history)
    try:
        with interruptible():
            return input("> ")
    except KeyboardInterrupt:
        note("")
    except UnicodeDecodeError:
        note("That line is not in the terminal's encoding.")
    except EOFError:
        note("")
        return None
    return ""
