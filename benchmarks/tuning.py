"""Whether the times are honest, and whether the tuner finds a fast matmul soon.

It runs on the default device. Each search has a process and an empty cache of its own, so that
none finds its kernels already compiled. `--save FOLDER` keeps the searches' results.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import numpy as np

import workbench as wb

SPACE = {
    "BM": [16, 32, 64],
    "BN": [16, 32, 64],
    "BK": [8, 16, 32],
    "TM": [1, 2, 4, 8],
    "TN": [1, 2, 4],
}
LAUNCH = {"threadgroup": lambda BM, BN, TM, TN: (BN // TN, BM // TM)}
SPIN = """
    uint i = thread_position_in_grid.x;
    float v = x[i];
    for (int j = 0; j < turns; ++j) v = fma(v, 0.5f, 0.25f);
    out[i] = v;
"""
ON_GPU = wb.default_device().kind != "cpu"
N = 2048 if ON_GPU else 512
SEEDS = 3
TURNS = 2000  # A CPU overlaps the last fifty or so with the next thread's first.


def row(claim: str, found: str, target: str, met: bool) -> None:
    print(f"{claim:<44}{found:>16}    target: {target:<14}{'met' if met else 'missed'}", flush=True)


def honesty() -> None:
    spin = wb.kernel(SPIN, ["x", "turns"], ["out"], name="spin")
    count = 1 << (19 if ON_GPU else 11)  # Enough threadgroups to use every core.
    x, more = mx.zeros(count), mx.zeros(10 * count)
    for what, args in (("turns", (x, 10 * TURNS)), ("threads", (more, TURNS))):
        ratios = [spin.bench(*args).median / spin.bench(x, TURNS).median for _ in range(5)]
        ratio = statistics.median(ratios)
        row(f"ten times the {what} takes", f"{ratio:.1f}×", "8 to 12.5", 8 <= ratio <= 12.5)
    ties = sum(wb.compare(spin, spin, x, TURNS).winner is None for _ in range(20))
    row("a kernel ties with itself", f"{ties} of 20", "20", ties == 20)
    longer = wb.kernel(SPIN.replace("j < turns", "j < turns * 6 / 5"), ["x", "turns"], ["out"])
    wins = sum(wb.compare(spin, longer, x, TURNS).winner == "spin" for _ in range(20))
    row("a fifth more work is seen to lose", f"{wins} of 20", "at least 18", wins >= 18)


def matmul() -> tuple:
    first = {name: values[0] for name, values in SPACE.items()}
    kernel = wb.compile(Path(__file__).with_suffix(".metal"), first).matmul
    a, b = np.random.default_rng(0).standard_normal((2, N, N), np.float32)
    return kernel, (a, b, np.zeros_like(a), N)


def search(path: str, budget: float, seed: int) -> None:
    kernel, args = matmul()
    kernel.tune(
        *args,
        space=SPACE,
        constraints=lambda BM, BN, TM, TN: 32 <= BM * BN // (TM * TN) <= 1024,
        groups=lambda BM, BN: (N // BN, N // BM),
        reference=args[0] @ args[1],
        budget=budget,
        seed=seed,
        **LAUNCH,
    ).save(path)


def search_apart(path: Path, budget: float, seed: int = 0):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--search", str(path), str(budget), str(seed)]
        subprocess.run(command, env=os.environ | {"WORKBENCH_CACHE": cache}, check=True)
    return wb.load_tuning(path)


def tuner(folder: Path) -> None:
    every = search_apart(folder / "exhaustive.json", math.inf)
    times = sorted(trial.median for trial in every.trials if not trial.rejected)
    print(
        f"\nAll {every.size} configurations took {every.seconds:.0f} s."
        f" {sum(time <= 1.05 * times[0] for time in times)} are within 5% of the best,"
        f" and the median takes {statistics.median(times) / times[0]:.1f}× as long."
    )
    kernel, args = matmul()
    for seed in range(SEEDS):
        # A little under a quarter, because the last batch may overrun.
        quick = search_apart(folder / f"seed-{seed}.json", 0.24 * every.seconds, seed)
        # The two are judged side by side, not by times that were taken minutes apart.
        pair = [kernel.with_options(**found.options) for found in (every, quick)]
        best, own = wb.compare(pair, *args, budget=2).entries
        ratio = 1.0 if quick.best == every.best else own.median / best.median
        share = quick.seconds / every.seconds
        claim = f"seed {seed}: {len(quick.trials)} trials, in {share:.0%} of the time"
        row(claim, f"{ratio:.2f}× the best", "1.05 in 25%", ratio <= 1.05 and share <= 0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, metavar="FOLDER")
    parser.add_argument("--search", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.search:
        path, budget, seed = options.search
        return search(path, float(budget), int(seed))
    print(f"On {wb.default_device()} ({wb.default_device().name})")
    honesty()
    with tempfile.TemporaryDirectory() as folder:
        return tuner(options.save or Path(folder))


if __name__ == "__main__":
    main()
