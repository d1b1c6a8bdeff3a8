"""DLPack's capsules, for arrays on a card."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core.dtypes import METAL_NAMES, name_of
from workbench.errors import LaunchError

CUDA = 2

_NAME = b"dltensor"
_KINDS = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_CODES = {t: (_KINDS[name_of(t).rstrip("0123456789")], 8 * t.size) for t in METAL_NAMES}
_Callback = ctypes.CFUNCTYPE(None, c_void_p)


class Tensor(NamedTuple):
    """A contiguous array on a card, valid while ``owner`` lives."""

    address: int
    shape: tuple[int, ...]
    dtype: mx.Dtype
    card: int
    owner: object


class _Managed(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", _Callback),
    )


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_capsule = _python("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, _Callback)
_is_unused = _python("PyCapsule_IsValid", ctypes.c_int, c_void_p, c_char_p)
_contents = _python("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
_lent: dict[int, tuple[_Managed, Tensor]] = {}
_returned = _Callback(_lent.pop)  # With no Python code: see `Finaliser`.


@_Callback
def _capsule_dropped(capsule: int) -> None:
    if _is_unused(capsule, _NAME):
        _lent.pop(_contents(capsule, _NAME), None)


# A consumer may call these while Python shuts down.
for _callback in (_returned, _capsule_dropped):
    _python("Py_IncRef", None, ctypes.py_object)(_callback)


def export(tensor: Tensor) -> Any:
    sizes = c_int64 * len(tensor.shape)
    managed = _Managed(tensor.address, CUDA, tensor.card, len(tensor.shape), *_CODES[tensor.dtype])
    managed.lanes, managed.deleter = 1, _returned
    managed.shape, managed.strides = sizes(*tensor.shape), sizes(*_strides(tensor.shape))
    _lent[ctypes.addressof(managed)] = managed, tensor
    return _new_capsule(ctypes.addressof(managed), _NAME, _capsule_dropped)


def consume(array: Any) -> Tensor:
    """The capsule is left unused, so that it frees what it holds when the result goes."""
    capsule = array.__dlpack__()
    managed = _Managed.from_address(_contents(id(capsule), _NAME))
    shape = tuple(managed.shape[: managed.ndim])
    dtype = next((t for t, code in _CODES.items() if code == (managed.code, managed.bits)), None)
    if dtype is None or managed.lanes != 1:
        raise LaunchError(f"Metal has no type for {getattr(array, 'dtype', 'that array')}.")
    strides = managed.strides[: managed.ndim] if managed.strides else _strides(shape)
    if 0 not in shape and any(
        size > 1 and stride != dense
        for size, stride, dense in zip(shape, strides, _strides(shape), strict=True)
    ):
        if hasattr(array, "contiguous"):
            return consume(array.contiguous())
        raise LaunchError("an array on a card must be contiguous to become a Buffer.")
    address = (managed.data or 0) + managed.byte_offset
    return Tensor(address, shape, dtype, managed.device_id, capsule)


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
