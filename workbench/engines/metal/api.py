"""The way into Metal's own API, through PyObjC."""

from functools import cache
from typing import Any

from workbench.errors import LaunchError

try:
    import Metal
    import objc
except ImportError as error:
    raise LaunchError(
        f"whole files, Buffers and timing need PyObjC on a Mac, and it does not import: {error}."
        " Run `pip install pyobjc-framework-Metal`."
    ) from None

__all__ = ["Metal", "device", "objc", "reason"]

# PyObjC's own metadata does not say that the reflection comes out, nor that a constant's value is
# bytes that go in. Arguments count from 2, after `self` and the selector.
_OUT = {"type": b"^@", "type_modifier": b"o"}
objc.registerMetaDataForSelector(
    b"NSObject",
    b"newComputePipelineStateWithFunction:options:reflection:error:",
    {"retval": {"already_retained": True}, "arguments": {4: _OUT, 5: _OUT}},
)
objc.registerMetaDataForSelector(
    b"MTLFunctionConstantValues",
    b"setConstantValue:type:atIndex:",
    {"arguments": {2: {"type": b"^v", "type_modifier": b"n", "c_array_of_variable_length": True}}},
)


@cache
def device() -> Any:
    """The one that MLX picks. MLX captures a whole device, so its traces hold our queue too."""
    with objc.autorelease_pool():
        found = Metal.MTLCopyAllDevices()
        return found[0] if found else Metal.MTLCreateSystemDefaultDevice()


def reason(error: Any) -> str:
    return "" if error is None else str(error.localizedDescription())
