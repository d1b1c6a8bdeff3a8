"""The memory counters: MLX's own, and what the engines hold besides."""

import os
import re
from dataclasses import dataclass, fields

import mlx.core as mx

from workbench import engines
from workbench.core import cache_limit
from workbench.engines.base import Device, Engine
from workbench.errors import WorkbenchError

HOST = "host"  # The memory that MLX's arrays live in. A Mac's GPU shares it.

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?)b?|b|bytes?)?")

# MLX's peak leaves out Buffers, so the highest reading taken with any is kept here.
_peaks: dict[str, int] = {}
_mlx_peak = 0


@dataclass(frozen=True)
class Memory:
    """One reading, in bytes."""

    active: int  # MLX's arrays and the Buffers.
    cache: int  # Freed, and kept for reuse. It can be reclaimed.
    peak: int  # The highest `active`. The Buffers' share of it is sampled.
    limit: int
    total: int
    buffers: int = 0  # The part of `active` that Buffers hold.
    workers: int = 0  # What the worker processes take, apart from `active`.
    where: str = HOST  # Or the label of a card with memory of its own.


def memory(device: Device | str | None = None) -> Memory:
    """Read the memory that ``device`` works in.

    With no device, read the host's, and add the default device's if it has memory of its own.
    """
    engine = engines.engine_for(device)
    if not has_own_memory(engine.device):
        return _host()
    if device is not None:
        return _card(engine)
    host, card = _host(), _card(engine)
    counts = [field.name for field in fields(Memory) if field.name != "where"]
    sums = {name: getattr(host, name) + getattr(card, name) for name in counts}
    return Memory(**sums, where=f"{HOST} and {card.where}")


def pools(default: Device | None = None) -> tuple[Memory, ...]:
    """The host's memory, then that of ``default`` and of each card that was used. Never waits."""
    cards = (_card(engine) for engine in engines.active() if has_own_memory(engine.device))
    return _host(), *(c for c in cards if c.peak or c.cache or c.where == str(default))


def has_own_memory(device: Device) -> bool:
    return not device.info.get("unified_memory", True)


def clear_cache() -> None:
    mx.clear_cache()
    for engine in engines.active():
        engine.clear_cache()


def reset_peak() -> None:
    mx.reset_peak_memory()
    _peaks.clear()


def set_cache_limit(limit: int) -> None:
    """What is cached beyond the new limit goes at once."""
    cache_limit.write(limit)
    if sum(pool.cache for pool in pools()) > limit:
        clear_cache()


def parse_size(text: str) -> int:
    """The bytes in ``"512 MiB"`` or ``"1.5gb"``. A bare number other than 0 is refused."""
    plain = text.strip().lower()
    if re.fullmatch(r"\d+,\d\d?\D*", plain):  # A decimal comma: no thousands group is so short.
        plain = plain.replace(",", ".")
    match = _SIZE.fullmatch(plain) if len(plain) < 40 else None
    if match is None or (match[0] == match[1] and float(match[1])):
        raise WorkbenchError(f"{text!r} is not a size. Write a number and a unit, such as 4 GiB.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return min(round(float(number) * (1024 if binary else 1000) ** power), cache_limit.NO_LIMIT)


def _host() -> Memory:
    global _mlx_peak
    buffers = cached = workers = total = 0
    for engine in engines.active():
        usage = engine.usage()
        workers += usage.workers
        if not has_own_memory(engine.device):
            buffers += usage.buffers
            cached += usage.cache
            total = total or engine.device.memory_size
    peak = mx.get_peak_memory()
    if peak < _mlx_peak:  # The user has called mx.reset_peak_memory().
        _peaks.pop(HOST, None)
    _mlx_peak = peak
    active = mx.get_active_memory() + buffers
    if buffers:
        _peaks[HOST] = max(_peaks.get(HOST, 0), active)
    return Memory(
        active=active,
        cache=mx.get_cache_memory() + cached,
        peak=max(peak, active, _peaks.get(HOST, 0)),
        limit=_memory_limit(),
        total=total or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        buffers=buffers,
        workers=workers,
    )


def _card(engine: Engine) -> Memory:
    usage = engine.usage()
    where, total = str(engine.device), engine.device.memory_size
    _peaks[where] = peak = max(_peaks.get(where, 0), usage.buffers)
    return Memory(usage.buffers, usage.cache, peak, total, total, usage.buffers, where=where)


def _memory_limit() -> int:
    if hasattr(mx, "get_memory_limit"):  # MLX 0.32.2 has only the setter.
        return mx.get_memory_limit()
    limit = mx.set_memory_limit(cache_limit.NO_LIMIT)
    mx.set_memory_limit(limit)
    return limit
