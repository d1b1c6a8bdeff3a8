"""MLX's cache limit, which also bounds the memory that the engines keep for reuse."""

import threading

import mlx.core as mx

from workbench.core.forks import is_forked

NO_LIMIT = 1 << 62
# Where MLX's CPU back end starts. Nobody chose it, and it would slow every large launch.
_CPU_DEFAULT = 32 << 20
_WORTH_ASKING = 1 << 20

_last = NO_LIMIT
_written: int | None = None


def read() -> int:
    """MLX has no getter for it. This waits for MLX's streams, so samplers must not call it."""
    global _last
    limit = mx.set_cache_limit(NO_LIMIT)
    mx.set_cache_limit(limit)
    _last = NO_LIMIT if limit == _CPU_DEFAULT != _written else limit
    return limit


def write(limit: int) -> None:
    global _last, _written
    mx.set_cache_limit(limit)
    _last = _written = limit


def room(freed: int) -> int:
    """The bytes that an engine may keep, as it frees ``freed`` more."""
    is_main = threading.current_thread() is threading.main_thread()
    if freed >= _WORTH_ASKING and is_main and not is_forked():
        read()
    return _last if _last == NO_LIMIT else max(0, _last - mx.get_cache_memory())
