"""Runs generated kernels against their models, and prints each one that disagrees."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from random_kernels.kernel import FAMILIES, Kernel, family_of
from random_kernels.trials import all_trials

# Enough to fill several packs, on the CPU.
BATCH = 100


def _options():
    parser = argparse.ArgumentParser(prog="python -m random_kernels", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument(
        "--family",
        nargs="+",
        choices=FAMILIES,
        default=FAMILIES,
        help="pass over the seeds of other families",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument(
        "--thorough",
        action="store_true",
        help="on the CPU, compile each kernel alone and run it in every way, which is slower",
    )
    parser.add_argument("--show", action="store_true", help="only print the kernels")
    return parser.parse_args()


def main():
    options = _options()
    seeds = range(options.first, options.first + options.count)
    seeds = [seed for seed in seeds if family_of(seed) in options.family]
    if options.show:
        print(*map(Kernel, seeds), sep="\n")
        return 0

    size = BATCH if options.device == "cpu" and not options.thorough else 10
    batches = [seeds[at : at + size] for at in range(0, len(seeds), size)]
    run = partial(all_trials, device=options.device, thorough=options.thorough)
    ways, failed, done, started = Counter(), set(), 0, time.monotonic()
    # A forked child could not use a card, nor MLX's threads.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for batch, found in zip(batches, pool.map(run, batches), strict=True):
            ways.update(trial.way for trial in found)
            for trial in (trial for trial in found if trial.problem):
                print(f"seed {trial.seed}, {trial.way}: also" if trial.seed in failed else trial)
                failed.add(trial.seed)
            done, seconds = done + len(batch), time.monotonic() - started
            print(f"{done} kernels, {len(failed)} disagree, {seconds:.0f} s", flush=True)
    for way, count in sorted(ways.items()):
        print(f"{count:7} runs: {way}")
    if failed:
        print("These seeds disagree:", *sorted(failed))
        print("Run one again with --thorough. If it fails only when packed, repeat its batch:")
        print(*(f"{b[0]} {b[-1] + 1 - b[0]}" for b in batches if failed & set(b)), sep=", ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
