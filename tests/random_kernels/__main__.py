"""Runs generated kernels against their models, and prints each one that disagrees."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from random_kernels.kernel import Kernel, source
from random_kernels.trials import all_trials


def main():
    parser = argparse.ArgumentParser(prog="python -m random_kernels", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument(
        "--pack",
        type=int,
        default=20,
        help="how many seeds share a compile for fibers and for check",
    )
    parser.add_argument("--show", action="store_true", help="only print the kernels")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.show:
        for kernel in map(Kernel, seeds):
            print(f"// grid={kernel.grid}, threadgroup={kernel.group}\n{source([kernel])}")
        return 0

    batches = [seeds[at : at + options.pack] for at in range(0, len(seeds), options.pack)]
    ways, failed, started = Counter(), set(), time.monotonic()
    # A forked child could not use a card, nor MLX's threads.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(all_trials, device=options.device), batches)
        for batch, found in zip(batches, results, strict=True):
            ways.update(trial.way for trial in found)
            for trial in (trial for trial in found if trial.problem):
                print(f"seed {trial.seed}, {trial.way}: also" if trial.seed in failed else trial)
                failed.add(trial.seed)
            done, seconds = batch.stop - seeds.start, time.monotonic() - started
            print(f"{done} kernels, {len(failed)} disagree, {seconds:.0f} s", flush=True)
    for way, count in sorted(ways.items()):
        print(f"{count:7} runs: {way}")
    if failed:
        print("These seeds disagree. Give one alone to run it again:", *sorted(failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
