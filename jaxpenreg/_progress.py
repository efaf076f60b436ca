"""The progress bar."""

import contextlib
import functools
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(total: float, wanted: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function that moves the bar on, from any thread. The bar is on standard error, and goes when done."""
    if not wanted:
        yield lambda amount: None
        return
    try:
        from rich.console import Console
        from rich.progress import Progress
    except ImportError as error:
        raise ImportError("progress=True needs rich: install jaxpenreg with its `cli` extra.") from error
    with Progress(console=Console(stderr=True), transient=True) as bar:
        yield functools.partial(bar.advance, bar.add_task("Fitting", total=total))
