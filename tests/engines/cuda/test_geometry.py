import math
import random
import struct

import pytest

import workbench as wb
from workbench.engines.cuda import geometry


def test_pieces_hold_each_thread_once_within_cudas_limits():
    rng = random.Random(0)
    for _ in range(200):
        group = [1, 1, 1]
        for axis in rng.sample(range(3), 3):
            group[axis] = rng.randint(1, 1024 // math.prod(group))
        grid = [
            size * rng.choice([1, 3, 70_000, 140_000]) + rng.choice([0, 0, 1]) for size in group
        ]
        threads = 0
        for blocks, block, packed in geometry.pieces(tuple(grid), tuple(group)):
            first, size = struct.unpack("15I", packed)[9:12], struct.unpack("15I", packed)[12:]
            assert max(blocks[1:]) <= 65535 and block[2] <= 64
            assert math.prod(block) == math.prod(size)
            for axis in range(3):
                last = first[axis] + blocks[axis] - 1
                assert size[axis] == min(group[axis], grid[axis] - last * group[axis])
            threads += math.prod(blocks) * math.prod(block)
        assert threads == math.prod(grid)


def test_an_absent_card_says_what_is_missing():
    if any(device.kind == "cuda" for device in wb.devices()):
        pytest.skip("there is a card")
    with pytest.raises(wb.LaunchError, match=r"'cuda' is not available: .*(driver|extra).* cpu"):
        wb.Buffer.zeros(1, device="cuda")
