"""A progress bar that needs no other package."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

_BAR_COLUMNS = 20
_LABEL = "Processed prompts"


class Progress:
    """`use_tqdm` is False for silence, True for a bar, or something like `tqdm.tqdm` to use it.

    Where standard error is no terminal, the bar is a line every ten seconds and one at the end.
    """

    def __init__(self, use_tqdm: bool | Callable[..., Any], total: int | None) -> None:
        self._tqdm = use_tqdm(total=total, desc=_LABEL) if callable(use_tqdm) else None
        self._is_shown = bool(use_tqdm) and not callable(use_tqdm) and sys.stderr is not None
        self._is_redrawn = self._is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._total = total
        self._prompts = 0
        self._tokens = 0
        self._start = self._shown_at = time.monotonic()
        self._columns = 0

    def advance(self, prompts: int, tokens: int) -> None:
        self._prompts += prompts
        self._tokens += tokens
        if self._tqdm is not None and prompts:
            self._tqdm.update(prompts)
        if self._is_shown and time.monotonic() - self._shown_at > (0.1 if self._is_redrawn else 10):
            self._show()

    def close(self, is_complete: bool) -> None:
        if self._tqdm is not None:
            self._tqdm.close()
        if self._is_shown and is_complete:
            self._show()
        if self._columns:
            print(file=sys.stderr, flush=True)

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        seconds = max(self._shown_at - self._start, 1e-9)
        done = str(self._prompts)
        if self._total:
            bar = "=" * (_BAR_COLUMNS * self._prompts // self._total)
            done = f"[{bar:<{_BAR_COLUMNS}}] {done}/{self._total}"
        line = f"{_LABEL}: {done}, {seconds:.1f} s, {self._tokens / seconds:.0f} tokens/s"
        if self._is_redrawn:
            # A line that wraps could not be drawn over.
            line = line.ljust(self._columns)[: shutil.get_terminal_size().columns - 1]
            self._columns = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)
