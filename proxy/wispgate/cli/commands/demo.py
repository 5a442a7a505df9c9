"""`wispgate demo` runs the tour and the task manager, which are in `wispgate.demo`."""

import signal

import click

from wispgate.cli.commands.init import write_starter
from wispgate.cli.terminal import interruptible

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@click.command()
@click.option("--serve", is_flag=True, help="Skip the tour and serve the page, also without a terminal.")
@click.option(
    "--model",
    metavar="PROVIDER[/MODEL]",
    help="The page's model, such as anthropic, ollama/qwen3 or scripted. Default: by the keys that are set.",
)
def demo(serve: bool, model: str | None) -> None:
    """Watch a real gateway run tools, then try it in a browser."""
    from wispgate.demo import models, tour
    from wispgate.demo.screen import Screen

    screen = Screen(interruptible)
    # Without a terminal, nobody may be there to stop a server.
    if not (serve or screen.is_interactive):
        _clean_up_on_stop_signals()
        tour.run(screen, write_starter)
        screen.box("In a browser", "[cyan]wispgate demo --serve[/] serves a task manager and the console.")
        return
    chosen = models.choose_model(model)  # First, so that a mistake in it doesn't wait for the tour's end.
    from wispgate.demo import task_manager

    _clean_up_on_stop_signals()
    if not serve:
        tour.run(screen, write_starter)
    task_manager.run(screen, chosen)


def _clean_up_on_stop_signals() -> None:
    """Treat being told to stop, or losing the terminal, as Ctrl-C.

    Call this after the imports: one can swallow the interrupt, and all later signals would be ignored.
    """
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt_once)


def _interrupt_once(*_: object) -> None:
    """Raise KeyboardInterrupt and ignore later signals, which would cut the clean-up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
