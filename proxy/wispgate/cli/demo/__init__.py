"""`wispgate demo`."""

import signal
import sys

import click


@click.command()
@click.option("--serve", is_flag=True, help="Skip the tour and serve the page, also without a terminal.")
@click.option(
    "--model",
    metavar="PROVIDER[/MODEL]",
    help="The page's model, such as anthropic, ollama/qwen3 or scripted. Default: by the keys that are set.",
)
def demo(serve: bool, model: str | None) -> None:
    """Watch a real gateway run tools, then try it in a browser."""
    from wispgate.cli.demo import models, tour
    from wispgate.cli.demo.screen import Screen

    # Being told to stop, or losing the terminal, cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)

    screen, chosen = Screen(), models.choose(model)
    if not serve:
        tour.run(screen)
    if serve or screen.is_watched:
        from wispgate.cli.demo import showcase

        showcase.run(screen, chosen)
    else:
        # Nobody may be there to stop a server.
        screen.box("In a browser", "[cyan]wispgate demo --serve[/] serves a task manager and the console.")
