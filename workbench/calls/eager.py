"""Runs a launch outside MLX's graph, yet so that MLX's transformations cannot go silently wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import mlx.core as mx

from workbench.core.launch import Launch
from workbench.errors import LaunchError


class NoRule(LaunchError, ValueError):
    """A ValueError too, as it is from MLX on a Mac."""


def run(compute: Callable[[], list[mx.array]], launch: Launch, reason: str) -> list[mx.array]:
    """``reason`` says why it cannot wait in the graph."""
    if not (inputs := launch.inputs):
        return compute()
    try:
        mx.eval(inputs)
    except ValueError as error:
        if "function transformations" not in str(error):
            raise
        if compiles() or not launch.outputs:
            raise LaunchError(
                f"{launch.name} runs at once, because {reason}, so mx.compile and mx.vmap cannot"
                " trace it."
                + " Call mx.disable_compile() first, and compiled functions run step by step."
                * compiles()
                + " For vmap, put the batch in the grid."
            ) from None
        # That leaves vmap, which never computes these: it uses the caller's rule, or refuses.
        return _without_rules(launch, [output.blank() for output in launch.outputs])
    outputs = compute()
    return _without_rules(launch, outputs) if outputs and _may_be_traced(inputs) else outputs


def compiles() -> bool:
    """Whether `mx.compile` is on. MLX has no getter, but when it is a function is traced once."""
    calls: list[None] = []
    probe = mx.compile(lambda: calls.append(None))
    probe()
    probe()
    return len(calls) == 1


def _without_rules(launch: Launch, outputs: list[mx.array]) -> list[mx.array]:
    """MLX would take the outputs for constants, and their gradient for zero."""
    name = launch.name

    def refuse(rule: str, lack: str, *_: Any) -> NoReturn:
        raise NoRule(
            f"[Primitive::{rule}] Not implemented for CustomKernel: {name} has no {lack}."
            f" Wrap the call in mx.custom_function, and give that a {rule}."
        )

    tie: Any = mx.custom_function(lambda *_: outputs)
    tie.vjp(partial(refuse, "vjp", "gradient"))
    tie.jvp(partial(refuse, "jvp", "gradient"))
    tie.vmap(partial(refuse, "vmap", "rule for a batch"))
    return tie(*launch.inputs)


_traces = 0


@partial(mx.compile, shapeless=True)
def _probe(*_: mx.array) -> None:
    global _traces
    _traces += 1


def _may_be_traced(arrays: list[mx.array]) -> bool:
    """MLX has no way to ask, but a compiled function runs its Python whenever it gets a tracer."""
    for _ in range(2):  # It also runs it once for each thread and type.
        before = _traces
        _probe(*arrays)
        if _traces == before:
            return False
    return True
