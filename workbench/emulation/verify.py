"""`wb.verify`: `verify` for any function, whose kernels may be those of another host."""

from collections.abc import Callable
from typing import Any

from workbench.calls.call import Bindable
from workbench.calls.values import shown
from workbench.emulation import emulate
from workbench.errors import LaunchError
from workbench.tools.verify import verifier
from workbench.tools.verify.result import Verification
from workbench.tools.verify.subject import Subject, name_or, parameters


def verify(
    function: Callable[..., Any],
    /,
    *example: Any,
    reference: Callable[..., Any] | None = None,
    grad: bool = False,
    assume: Callable[..., Any] | None = None,
    seed: int = 0,
    budget: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Verification:
    """Hold a function against ``reference`` on other sizes, values, float types and layouts.

    Each kernel that it launches runs under the checker, and then on its device. With ``grad``,
    the two gradients must match too. ``assume`` is true of the arguments that the function is
    meant for, and ``budget`` is in seconds. Only a kernel takes launch options.
    """
    settings = reference, assume, seed, budget, rtol, atol
    if isinstance(function, Bindable) and not grad:
        named = dict(zip(verifier.SETTINGS, settings, strict=True))
        return verifier.verify_kernel(function, example, options | named)
    if not callable(function):
        raise LaunchError(f"wb.verify takes a function first, not {shown(function)}.")
    if options:
        raise LaunchError(
            f"wb.verify has no option {next(iter(options))!r}. A function's arguments go by"
            " position: give it others with functools.partial."
        )
    known = (parameters(f) for f in (function, reference) if callable(f))
    numbered = [f"args[{number}]" for number in range(len(example))]
    names = next((n[: len(example)] for n in known if len(n) >= len(example)), numbered)
    name = name_or(function, "function")
    subject = Subject(name, function, names, around=lambda: emulate(check=True))
    try:
        return verifier.verify(subject, example, *settings, bool(grad))
    except RuntimeError as error:
        if "No Metal back-end" not in str(error):  # MLX gives it no type of its own.
            raise
        raise LaunchError(
            f"{name} calls a kernel that mx.fast.metal_kernel made before it was emulated."
            " Call wb.emulate() before importing the code that makes it."
        ) from error
