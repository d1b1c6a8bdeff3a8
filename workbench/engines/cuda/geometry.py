"""Cuts a Metal grid into CUDA launches, whose blocks must all be whole and of one size."""

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from workbench.core.launch import SIMD_WIDTH, Size

MAX_BLOCKS = (2**31 - 1, 65535, 65535)
MAX_BLOCK_DEPTH = 64


class Piece(NamedTuple):
    blocks: tuple[int, ...]
    block: tuple[int, ...]
    packed: bytes  # A `Piece` of engine.h.


class Blocks(NamedTuple):
    """What the pieces of a launch have in common with those of most other grids."""

    sizes: tuple[tuple[int, ...], ...]
    alone: tuple[bool, ...]  # Along each axis, whether every piece is one block long.

    def facts(self) -> Iterator[str]:
        """In CUDA C."""
        for axis, alone, size, *others in zip("xyz", self.alone, *self.sizes, strict=True):
            if alone:
                yield f"blockIdx.{axis} == 0"
            if set(others) <= {size}:
                yield f"blockDim.{axis} == {size}"


def shape(grid: Size, threadgroup: Size) -> str:
    """A `Shape` of engine.h."""
    if threadgroup[2] > MAX_BLOCK_DEPTH:
        return "flat"
    is_whole = len(pieces(grid, threadgroup)) == 1 and math.prod(threadgroup) % SIMD_WIDTH == 0
    return "whole" if is_whole else "pieces"


def blocks(grid: Size, threadgroup: Size) -> Blocks:
    found = pieces(grid, threadgroup)
    alone = tuple(all(piece.blocks[axis] == 1 for piece in found) for axis in range(3))
    return Blocks(tuple(sorted({piece.block for piece in found})), alone)


@lru_cache(maxsize=256)
def pieces(grid: Size, threadgroup: Size) -> tuple[Piece, ...]:
    """Edge groups get launches of their own, so a kernel needs no test of where it stands."""
    groups = [-(-threads // size) for threads, size in zip(grid, threadgroup, strict=True)]
    found = []
    for runs in product(*map(_runs, grid, threadgroup, MAX_BLOCKS)):
        first, blocks, size = zip(*runs, strict=True)
        block = (math.prod(size), 1, 1) if threadgroup[2] > MAX_BLOCK_DEPTH else size
        packed = struct.pack("15I", *grid, *threadgroup, *groups, *first, *size)
        found.append(Piece(blocks, block, packed))
    return tuple(found)


def _runs(threads: int, size: int, limit: int) -> list[tuple[int, int, int]]:
    """Along one axis: the first group, the number of groups and their size."""
    whole, rest = divmod(threads, size)
    runs = [(first, min(limit, whole - first), size) for first in range(0, whole, limit)]
    return [*runs, (whole, 1, rest)] if rest else runs
