"""Which lengths to try, and how the lengths of an example depend on each other."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, count

from workbench.core.launch import SIMD_WIDTH, round_up

Lengths = Mapping[int, int]  # For each length in the example, the length in a trial.


@dataclass(frozen=True)
class Sizes:
    """Lengths go by their value in the example, so that axes of equal length vary together."""

    free: tuple[int, ...]
    derived: Mapping[int, Callable[[Lengths], int]] = field(default_factory=dict)

    def lengths(self, chosen: Sequence[int]) -> Lengths:
        free = dict(zip(self.free, chosen, strict=True))
        return free | {was: max(formula(free), 1) for was, formula in self.derived.items()}


def linked(lengths: Sequence[int], stuck: Sequence[int], numbers: Collection[int]) -> list[Sizes]:
    """Guesses at why the ``stuck`` lengths cannot change alone. ``numbers`` are arguments."""

    def product(factors: Sequence[int]) -> Callable[[Lengths], int]:
        return lambda now: math.prod(now[factor] for factor in factors)

    def ratio(was: int) -> Callable[[Lengths], int]:
        return lambda now: -(-now[base] * was // base)

    def offset(was: int) -> Callable[[Lengths], int]:
        return lambda now: now[base] - base + was

    base, *others = sorted(stuck, reverse=True)
    known = sorted({*lengths, *(number for number in numbers if number > 1)})
    flat: dict[int, tuple[int, ...]] = {}  # A matrix in one dimension.
    for rank in (2, 3):
        for factors in combinations_with_replacement(known[:12], rank):
            if math.prod(factors) in stuck and not flat.keys() & set(factors):
                flat.setdefault(math.prod(factors), factors)
    used = {factor for factors in flat.values() for factor in factors}
    guesses = []
    if flat and not used & flat.keys():
        free = tuple(sorted({*lengths, *used} - flat.keys(), reverse=True))
        guesses.append(Sizes(free, {was: product(factors) for was, factors in flat.items()}))
    free = tuple(length for length in lengths if length not in others)
    return guesses + [Sizes(free, {was: f(was) for was in others}) for f in (ratio, offset)]


def awkward(length: int, groups: Collection[int]) -> list[int]:
    """Other lengths, the most telling first. ``groups`` are the sizes of threadgroups."""
    group = max([*groups, SIMD_WIDTH])
    tried = [_prime_after(group + SIMD_WIDTH), 1, 37, length - 1, length + 1, 3]
    for edge in sorted({SIMD_WIDTH, 2 * SIMD_WIDTH, group, *groups}):
        tried += edge - 1, edge, edge + 1
    tried += 2, 7, 13, 2 * group + 1, 4 * group, _prime_after(max(4 * group, 1024))
    return [n for n in dict.fromkeys(tried) if n > 0 and n != length]


def friendly(length: int, beyond: int) -> list[int]:
    """Lengths at which a kernel is right if it is right at any other. The last is that long."""
    rounded = [length // step * step + more for step in (SIMD_WIDTH, 256) for more in (0, step)]
    tried = 2 * length, length // 2, 4 * length, *rounded, round_up(beyond, length)
    return [n for n in dict.fromkeys(tried) if n > 1 and n != length]


def near(length: int, example: int) -> Iterator[int]:
    """It, and then its neighbours above, for a kernel that needs a multiple of something."""
    steps = [2**power for power in range(1, 11)] + [3, 5, example]
    rounded = {-(-length // step) * step for step in steps} | {2 ** (length - 1).bit_length()}
    yield from sorted({length, length + 1, *rounded})


def smaller(length: int) -> list[int]:
    edges = {2**power + more for power in range(length.bit_length()) for more in (0, 1)}
    return sorted(n for n in edges if n < length)


def _prime_after(number: int) -> int:
    return next(n for n in count(number + 1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
