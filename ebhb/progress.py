"""A progress bar that appears only when work turns out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_PATIENCE = 1.5  # Seconds


def is_watched() -> bool:
    """Tell whether output goes to a terminal or a notebook, and not to a log."""
    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


@contextmanager
def progress(description: str, total: int, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of steps done so far."""
    bar = Progress(
        console=Console(stderr=True), transient=True, disable=not (shown and is_watched())
    )
    task, start = bar.add_task(description, total=total), time.monotonic()

    def show(done: int) -> None:
        bar.update(task, completed=done)
        if done < total and time.monotonic() - start > _PATIENCE:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
