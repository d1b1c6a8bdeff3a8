"""Learns from the reference alone which arrays matter, and which lengths go together."""

from collections.abc import Iterator
from contextlib import suppress

from workbench.tools.reference import matches
from workbench.tools.verify import sizes, values
from workbench.tools.verify.example import Example, Trial
from workbench.tools.verify.trials import Trials
from workbench.tools.verify.values import Refused


def survey(trials: Trials) -> bool:
    """Sets the example's `held` and `sizes`. False if the reference ignores its arguments."""
    example = trials.example
    before, first = trials.expected(example.itself), trials.done.pop(example.itself)

    def matters(trial: Trial, instead: Trial | None = None) -> bool:
        with suppress(Refused):
            old = trials.expected(instead) if instead else before
            return not matches(trials.expected(trial), old, 0, 0)
        return True

    like, names, held = Trial(example.sizes.free), {a.name for a in example.arrays}, set()
    for name in sorted(names):
        example.held = names - {name}
        kinds = values.LIKE, values.LARGE, values.NEGATIVE, values.ZEROS
        alone = any(matters(like._replace(values=kind)) for kind in kinds)
        example.held = set()  # Another array's zeros may have hidden it.
        if not (alone or matters(like._replace(values=values.LARGE, only=name), like)):
            held.add(name)
    example.held = held

    # A length that only such arrays have is that of an output, or else of scratch memory.
    used = {n for a in example.arrays if a.name not in held for n in a.lengths}
    free = [
        length
        for axis, length in enumerate(like.lengths)
        if length in used or matters(like.along(axis, 2 * length), like)
    ]
    example.sizes = plain = sizes.Sizes(tuple(free))
    if stuck := sorted(set(free) - set(_movable(trials, plain))):
        guesses = plain, *sizes.linked(free, stuck, example.numbers)
        example.sizes = max(guesses, key=lambda guess: len({*_movable(trials, guess)} & {*free}))
    trials.done[example.itself] = first
    return bool(free or names - held)


def _movable(trials: Trials, guess: sizes.Sizes) -> Iterator[int]:
    """The lengths that the reference lets change, if they depend on each other in this way."""
    trials.example.sizes = guess
    for axis, length in enumerate(guess.free):
        for other in (2 * length, length // 2):
            with suppress(Refused):
                trials.expected(trial := Trial(guess.free).along(axis, other))
                yield from (was for was, now in guess.lengths(trial.lengths).items() if now != was)
                break


def unfollowed(example: Example) -> list[str]:
    """The arrays with a length that stays as it is."""
    moving = {1, *example.sizes.lengths(example.sizes.free)}
    return [array.name for array in example.arrays if set(array.lengths) - moving]
