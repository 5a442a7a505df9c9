"""`wispgate demo`."""

import signal

import click

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@click.command()
@click.option("--serve", is_flag=True, help="Skip the tour and serve the page, also without a terminal.")
@click.option(
    "--model",
    metavar="PROVIDER[/MODEL]",
    help="The page's model, such as anthropic, ollama/qwen3 or scripted. Default: by the keys that are set.",
)
def demo(serve: bool, model: str | None) -> None:
    """Watch a real gateway run tools, then try it in a browser."""
    # Being told to stop, or losing the terminal, cleans up as Ctrl-C does.
    for stop in _STOPS:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, _interrupt_once)

    from wispgate.cli.demo import models, tour
    from wispgate.cli.demo.screen import Screen

    screen = Screen()
    # Without a terminal, nobody may be there to stop a server.
    if not (serve or screen.is_watched):
        tour.run(screen)
        screen.box("In a browser", "[cyan]wispgate demo --serve[/] serves a task manager and the console.")
        return
    chosen = models.choose(model)  # First, so that a mistake in it doesn't wait for the tour's end.
    if not serve:
        tour.run(screen)
    from wispgate.cli.demo import showcase

    showcase.run(screen, chosen)


def _interrupt_once(*_: object) -> None:
    """A second Ctrl-C would cut the cleaning up short."""
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt
