"""Where a search shows how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Report = Callable[[float, str], None]  # Takes the share that is done, and a line of status.


@contextmanager
def _terminal_bar(title: str) -> Iterator[Report]:
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar:20}| {unit}"
    with tqdm(desc=title, total=1, leave=False, disable=None, bar_format=layout) as bar:

        def report(done: float, status: str) -> None:
            bar.n, bar.unit = done, status
            bar.refresh()

        yield report


# The last one shows the progress. A notebook adds its own.
bars: list[Callable[[str], AbstractContextManager[Report]]] = [_terminal_bar]
