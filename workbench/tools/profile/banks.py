"""Tries on the sampled accesses whether padding a tile's rows would cure its bank conflicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.core.launch import SIMD_WIDTH
from workbench.engines.listeners import Count, Object

_BANKS, _WORD = 32, 4
_PADS = 1, 2, 3, 4, 8  # Elements.
_SHORTEST_ROW = 8  # Of a tile that is declared flat. A shorter step is a stride, and not a row.


class Padding(NamedTuple):
    row: int  # Elements in a row now.
    pad: int  # 0 if no padding helps.
    worst: int  # The most passes that any access to the tile then takes.


def padding(count: Count, tile: Object, counts: Sequence[Count], width: int) -> Padding | None:
    """For the conflict of ``count``, in groups of ``width`` threads. None if it has no rows."""
    flat = len(tile.shape) < 2
    row = abs(count.stride or 0) // tile.itemsize if flat else tile.shape[-1]
    if flat and row < _SHORTEST_ROW:
        return None

    def worst(pad: int) -> int:
        return max(
            _passes([at + at // (row * tile.itemsize) * pad * tile.itemsize for at in starts], size)
            for other in counts
            if other.object == tile
            for starts, size in _requests(other, width)
        )

    now, (then, pad) = worst(0), min((worst(pad), pad) for pad in _PADS)
    return Padding(row, pad, then) if 2 * then <= now else Padding(row, 0, now)


def _requests(count: Count, width: int) -> Iterator[tuple[list[int], int]]:
    """The offsets of each sampled request, and the bytes at each."""
    requests: list[list[tuple[int, int]]] = []
    last = None
    for order, _, offset in count.samples:
        simd_group = order // width, order % width // SIMD_WIDTH
        if last is None or simd_group != last or order < requests[-1][-1][0]:
            requests.append([])
        requests[-1].append((order, offset))
        last = simd_group
    for request in requests:
        pieces = len(request) // len({order for order, _ in request})
        yield [offset for _, offset in request], max(count.bytes // count.lanes // pieces, 1)


def _passes(starts: Sequence[int], size: int) -> int:
    """Through the banks, as a multiple of the fewest that so many words need."""
    words = {word for at in starts for word in range(at // _WORD, (at + size - 1) // _WORD + 1)}
    fewest = -(-len(words) // _BANKS)
    return -(-max(Counter(word % _BANKS for word in words).values()) // fewest)
