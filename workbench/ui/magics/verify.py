"""``--verify``: makes functions of the inputs from a cell's ``--ref`` and ``--assume``."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.calls.buffer import Buffer
from workbench.calls.options import Options, is_function
from workbench.calls.texture import Texture
from workbench.kernels.base import BaseKernel
from workbench.ui.magics import flags

if TYPE_CHECKING:
    from workbench.tools.verify.result import Verification


def verify(
    kernel: BaseKernel, line: flags.Line, namespace: dict[str, Any], args: tuple, options: Options
) -> "Verification":
    """``options`` hold the launch options, the arguments by name, and `verify`'s settings."""
    from workbench.tools.verify.subject import taking_all
    from workbench.tools.verify.verifier import SETTINGS, verify_kernel

    names = list(kernel._inputs(args, {k: v for k, v in options.items() if k not in SETTINGS}))
    loose, originals = iter(names), {**options, **dict(zip(names, args, strict=False))}
    variables = {name or next(loose): text for name, text in line.inputs}

    def function(flag: str) -> Callable[..., Any]:
        code = compile(line.given[flag], flag, "eval")

        def evaluate(*values: Any) -> Any:
            # An input goes by either name of `-i x=a`, but the notebook's own `x` comes first.
            given = {n: _like(originals[n], v) for n, v in zip(names, values, strict=True)}
            own = {name: given[name] for name in names if name not in namespace}
            named = {text: given[name] for name, text in variables.items() if text.isidentifier()}
            value = eval(code, namespace | own | named)
            return taking_all(value, names)(*values) if is_function(value) else value

        return evaluate

    assume = function("--assume") if "--assume" in line.given else None
    given = {**options, "reference": function("--ref"), "assume": assume}
    result = verify_kernel(kernel, args, given, kept=f"{kernel.name}.verification")
    kernel.verification = result
    return result


def _like(original: Any, value: Any) -> Any:
    """A reference gets arrays, but a flag such as ``y.array()`` was written for a Buffer."""
    if isinstance(original, Texture):
        return Texture(value, original.device, kind=original.kind)
    return Buffer(value, original.device) if isinstance(original, Buffer) else value
