"""Processes take turns at a kernel, so that one compiles it and the others load what it has stored.

Two that store at once could also leave numba's index pointing at each other's code.
"""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

PATIENCE_SECONDS = 30  # the holder may be frozen


def one_at_a_time(dispatcher: Any) -> Any:
    if not (compile_or_load := getattr(dispatcher, "compile", None)):  # NUMBA_DISABLE_JIT
        return dispatcher

    def in_turn(signature: Any) -> Any:
        path = Path(dispatcher.stats.cache_path, f"{dispatcher.__module__}.{dispatcher.__name__}.lock")
        # numba's own lock comes first, or a thread could hold a kernel that another's kernel calls.
        with global_compiler_lock, ExitStack() as turn:
            with suppress(OSError):  # a timeout, or a full disk
                turn.enter_context(FileLock(path, PATIENCE_SECONDS))
            return compile_or_load(signature)

    dispatcher.compile = in_turn
    return dispatcher
