"""The buffer protocol for a class written in Python.

`__buffer__` needs Python 3.12. There, too, an `np.ndarray` built on a memoryview of such an object
does not keep what the method returned alive, so its lifetime would not tell who can see the memory.
"""

import ctypes
import traceback
from ctypes import c_char_p, c_int, c_uint, c_void_p, py_object
from typing import Any

_BF_GETBUFFER, _BF_RELEASEBUFFER = 1, 2  # Of typeslots.h, which is part of the stable ABI.
_BASETYPE = 1 << 10
_FULL_RO = 0x11C  # What `memoryview` asks for.


class _Slot(ctypes.Structure):
    _fields_ = ("slot", c_int), ("function", c_void_p)


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("basicsize", c_int),
        ("itemsize", c_int),
        ("flags", c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


_GetBuffer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)
_get_buffer = _GetBuffer(("PyObject_GetBuffer", ctypes.pythonapi))
_from_spec = ctypes.PYFUNCTYPE(py_object, c_void_p)(("PyType_FromSpec", ctypes.pythonapi))


@_GetBuffer
def _get(owner: Any, view: int, flags: int) -> int:
    try:
        return _get_buffer(owner._export(flags == _FULL_RO), view, flags)
    except BaseException:  # ctypes cannot pass it on. The caller gets a SystemError.
        traceback.print_exc()
        return -1


@ctypes.PYFUNCTYPE(None, c_void_p, c_void_p)
def _release(owner: int, view: int) -> None:
    """Never called. NumPy holds on to a view only of a type that has this."""


_slots = (_Slot * 3)(
    _Slot(_BF_GETBUFFER, ctypes.cast(_get, c_void_p)),
    _Slot(_BF_RELEASEBUFFER, ctypes.cast(_release, c_void_p)),
)
_spec = _Spec(f"{__name__}.Exporter".encode(), 0, 0, _BASETYPE, _slots)

# A subclass defines `_export(held)`, which returns an object that has the memory. If `held`, that
# object lives as long as the view. If not, the caller may keep the bare address, as torch does.
Exporter: Any = _from_spec(ctypes.byref(_spec))
