"""A progress bar on standard error, shown on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by a number of units."""
    if not sys.stderr.isatty():
        yield lambda units: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # No refresh thread: callers fork, and a child would inherit the thread's locks.
    bar = Progress(
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with bar:
        task = bar.add_task(escape(label), total=total)
        next_refresh = 0.0

        def advance(units: int) -> None:
            nonlocal next_refresh
            bar.advance(task, units)
            if bar.get_time() >= next_refresh:
                bar.refresh()
                next_refresh = bar.get_time() + 0.1

        yield advance
