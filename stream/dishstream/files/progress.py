"""A progress bar, shown only on a terminal and only after a job has run for one second."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FRACTION_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_COUNT_FORMAT = "{desc}: {elapsed}{postfix}"


@contextmanager
def show_progress(description: str, *, has_total: bool) -> Iterator[Callable[[int, float | None], None]]:
    """Yield a callback that takes the processed row count and the completed fraction (None if unknown)."""
    if not sys.stderr.isatty():
        yield lambda row_count, fraction: None
        return
    from tqdm import tqdm

    def update_progress(row_count: int, fraction: float | None) -> None:
        bar.set_postfix_str(f"{row_count:,} rows", refresh=False)
        bar.update((row_count if fraction is None else min(fraction, 1)) - bar.n)

    total, bar_format = (1, _FRACTION_FORMAT) if has_total else (None, _COUNT_FORMAT)
    with tqdm(desc=description, total=total, bar_format=bar_format, delay=1, leave=False, miniters=0) as bar:
        yield update_progress
