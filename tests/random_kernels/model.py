"""The threads of a grid as NumPy arrays. They move in step, since each statement is done to all."""

import numpy as np

# Long enough for a `ushort` index to wrap.
X = np.random.default_rng(0).integers(0, 1 << 32, 1 << 17, np.uint32)
# From here it counts, which gives a kernel small numbers that a compiler cannot know.
COUNTING = len(X) - 512
X[COUNTING:] = np.arange(512)


class Threads(dict):
    """By its name in the text, each variable and each memory. Every 32 elements are a SIMD group.

    The lanes that a partial SIMD group lacks are there too, and are not ``real``.
    """

    def __init__(self, grid, group):
        grid, group = np.array(grid), np.array(group)
        counts = -(-grid // group)
        places = np.indices(counts[::-1]).reshape(3, -1)[::-1]
        sizes = np.minimum(group[:, None], grid[:, None] - places * group[:, None])
        lanes = -(-sizes.prod(0) // 32) * 32
        g = np.repeat(np.arange(len(lanes)), lanes)
        t = np.arange(len(g)) - (lanes.cumsum() - lanes)[g]
        size = sizes[:, g]
        n = size.prod(0)
        self.real, self.every = t < n, np.arange(len(t))
        tx, ty, tz = t % size[0], t // size[0] % size[1], t // (size[0] * size[1])
        px, py, pz = places[:, g] * group[:, None] + (tx, ty, tz)
        i = (pz * grid[1] + py) * grid[0] + px
        names = {"i": i, "px": px, "py": py, "t": t, "tx": tx, "ty": ty, "g": g, "n": n}
        names |= {"lane": t % 32, "simd": t // 32, "lanes": np.minimum(32, n - t // 32 * 32)}
        super().__init__({name: values.astype(np.uint32) for name, values in names.items()})
        self.left = {}  # The threads that have met a break, a continue or a return.

    def constant(self, value):
        return np.full(len(self.real), value, np.uint32)

    def assign(self, name, values, active):
        self[name] = np.where(active, values, self[name]).astype(np.uint32)

    def across_lanes(self, combine, values, active):
        """``combine`` gets a row for each SIMD group, of values that are zero where not active."""
        rows = np.where(active, values, 0).astype(np.uint32).reshape(-1, 32)
        result = combine(rows, active.reshape(-1, 32)).reshape(len(rows), -1)
        return np.broadcast_to(result, rows.shape).astype(np.uint32).ravel()


def read(memory, index):
    """Threads that are not active may have any index."""
    return memory.take(index, mode="clip")


def write(memory, index, values, active):
    index = index[active]
    assert len(np.unique(index)) == len(index), "the generator wrote a race"
    memory[index] = values[active]
