"""Progress on standard error."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress as Display
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn


class Progress:
    """Lines that stay, and on a terminal a live line for the current step."""

    def __init__(self, verbose: bool = True) -> None:
        self.console = Console(file=sys.stderr, quiet=not verbose, markup=False, highlight=False, emoji=False)

    def say(self, line: str) -> None:
        self.console.print(line, soft_wrap=True)

    @contextlib.contextmanager
    def step(self, description: str) -> Iterator[None]:
        if not self.console.is_terminal:
            self.say(f"{description}...")
            yield
            return
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        with Display(*columns, console=self.console, transient=True, refresh_per_second=4) as display:
            display.add_task(description, total=None)
            yield
