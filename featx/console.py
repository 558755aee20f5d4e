"""Notes and progress bars. Both go to standard error; FEATX_QUIET=1 turns them off."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_silences: list[bool] = []
_live_bars: dict[int, Any] = {}
_REDRAW_SECONDS = 0.5


def printable(text: str) -> str:
    """Spell out control characters, so that a file name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


@contextmanager
def silenced() -> Iterator[None]:
    _silences.append(True)
    try:
        yield
    finally:
        _silences.pop()


def _is_quiet() -> bool:
    return bool(_silences or os.environ.get("FEATX_QUIET"))


def _is_live() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def note(message: str) -> None:
    if _is_quiet():
        return
    for bar in list(_live_bars.values()):
        bar.clear()  # it is redrawn below the note
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def progress(title: str, total: int, unit: str = "images") -> Any:
    """A bar with the rate and the time left. In a log file it is redrawn rarely."""
    return _create_bar(title, total=total, unit=f" {unit}")


@contextmanager
def show_activity(title: str) -> Iterator[None]:
    """On a terminal, show `title` and the elapsed time while a slow block runs."""
    is_shown = _is_live() and not _is_quiet()
    with _create_bar(title, bar_format="{desc}: {elapsed}") if is_shown else nullcontext():
        yield


def _create_bar(title: str, **options: Any) -> Any:
    from tqdm.auto import tqdm

    live = _is_live()
    bar = tqdm(
        desc=title,
        leave=False,
        smoothing=0.1,
        mininterval=0.2 if live else 20,
        maxinterval=60,
        delay=0.3 if live else 2,
        disable=_is_quiet(),
        **options,
    )
    if live and not bar.disable:
        _live_bars[id(bar)] = bar
        threading.Thread(target=_redraw_until_closed, args=(bar,), daemon=True).start()
    return bar


def _redraw_until_closed(bar: Any) -> None:
    """Keep the elapsed time of `bar` running between its updates."""
    while not bar.disable:
        time.sleep(_REDRAW_SECONDS)
        with bar.get_lock():
            if not bar.disable:
                bar.delay = 0  # otherwise close() assumes that there is nothing to erase
                bar.refresh()
    del _live_bars[id(bar)]
