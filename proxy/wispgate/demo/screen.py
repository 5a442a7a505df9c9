"""Prints the demo's steps, dialogue and tables."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import click
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

_MAX_WIDTH = 100
_MARGIN = " " * 3
_SPEAKER_WIDTH = 9
_COLOURS = {"you": "cyan", "model": "green", "gateway": "magenta", "confirm": "yellow"}
_WORD_DELAY = 0.04
_STEP_DELAY = 0.9


class Screen:
    def __init__(self, interruptible: Callable[[], AbstractContextManager[None]]) -> None:
        self._interruptible = interruptible
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._console.width = min(self._console.width, _MAX_WIDTH)
        self._steps = 0
        self.is_interactive = sys.stdin.isatty() and sys.stdout.isatty()

    def box(self, title: str, markup: str) -> None:
        panel = Panel(Text.from_markup(markup), title=Text(title, "bold"), title_align="left", padding=(0, 2))
        self._console.line()
        self._console.print(panel)

    def step(self, title: str, explanation: str) -> None:
        self._pause(_STEP_DELAY)
        self._steps += 1
        self._console.print(f"\n{self._steps}. {title}", style="bold")
        self._print_indented(Text(explanation, "dim"))
        self._console.line()

    def say(self, speaker: str, text: str) -> None:
        self.stream(speaker, [text])

    def stream(self, speaker: str, pieces: Iterable[str]) -> None:
        # The speaker is named with the first piece, because a dialog may open before it.
        for position, piece in enumerate(pieces):
            if position == 0:
                style = f"bold {_COLOURS[speaker]}"
                self._console.out(f"{_MARGIN}{speaker:{_SPEAKER_WIDTH}}", style=style, end="")
            self._console.out(piece.replace("\n", f"\n{_MARGIN}{'':{_SPEAKER_WIDTH}}"), end="")
            self._pause(_WORD_DELAY)
        self._console.line()

    def confirm(self, tool: str, arguments: str) -> bool:
        question = f"Run {tool} {arguments}?"
        if not self.is_interactive:
            self.say("confirm", f"{question} yes (auto-confirmed: no terminal)")
            return True
        label = click.style(f"{'confirm':{_SPEAKER_WIDTH}}", _COLOURS["confirm"], bold=True)
        with self._interruptible():
            return click.confirm(f"{_MARGIN}{label}{question}", default=None, prompt_suffix=" ")

    def spinner(self, text: str) -> AbstractContextManager[object]:
        return self._console.status(Text(text, "dim"))

    def commands(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._console.out(_MARGIN + line, style="cyan")

    def fields(self, title: str, fields: Mapping[str, str]) -> None:
        """Print names and values without wrapping, so that an address or a key can be copied."""
        self._pause(_STEP_DELAY)
        self._console.print(f"\n{title}\n", style="bold")
        for name, value in fields.items():
            self._console.out(f"{_MARGIN}{name:12}", style="dim", end="")
            self._console.out(value, style="bold cyan" if value.startswith("http") else None)

    def remark(self, text: str) -> None:
        self._console.out(f"\n{text}", style="dim")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for heading in headings:
            table.add_column(heading, overflow="fold")
        for row in rows:
            table.add_row(*row)
        self._print_indented(table)

    def _print_indented(self, content: RenderableType) -> None:
        self._console.print(Padding.indent(content, len(_MARGIN)))

    def _pause(self, seconds: float) -> None:
        """Pause on a terminal, since a scripted model answers faster than anyone reads."""
        if self._console.is_terminal:
            time.sleep(seconds)
