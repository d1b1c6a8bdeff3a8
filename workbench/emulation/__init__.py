"""`wb.emulate`: stands in for other hosts of Metal kernels, so their programs run unchanged."""

from workbench.emulation import metal_kernel, metalcompute
from workbench.emulation.scope import Emulation
from workbench.engines.base import Device


def emulate(check: bool = False, *, device: Device | str | None = None) -> Emulation:
    """Make `mx.fast.metal_kernel` and `metalcompute` run here, and make MLX say that it has Metal.

    Call it, or enter it, before importing the code that makes kernels. With ``check`` each call
    runs under the checker, as do the workbench's own kernels. On a Mac it changes nothing, unless
    it checks or runs elsewhere.
    """
    return Emulation(bool(check), device, [metal_kernel.install, metalcompute.install])
