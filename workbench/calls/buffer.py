"""`wb.Buffer`: an array that stays on its device, for kernels to update in place."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import mlx.core as mx
import numpy as np

from workbench.calls.values import (
    check_fits,
    is_record,
    is_struct,
    is_tensor,
    members_of,
    resolved,
    to_array,
    to_dtype,
    to_shape,
    to_typed,
)
from workbench.core.arguments import Resident, Storage
from workbench.core.dtypes import BY_NAME, NUMPY, bits_of, name_of
from workbench.engines import engine_for
from workbench.engines.base import Device, Engine
from workbench.errors import LaunchError


class Buffer:
    """A copy of ``array`` on a device. Launches on it run in order, and reading waits for them.

    It is freed when it is closed, when its ``with`` block ends, or when nothing refers to it.
    A NumPy structured array is held as its bytes, and ``np.asarray`` gives the records back.
    """

    _held: Storage | None
    _records: np.dtype | None = None
    _is_brief = False  # Whether it is made for one call.

    def __init__(self, array: Any, device: Device | str | None = None) -> None:
        engine = engine_of(device, (array,))
        foreign = hasattr(array, "__dlpack__") and not isinstance(
            array, Buffer | mx.array | np.ndarray
        )
        if foreign and (adopted := engine.adopt(array, self._is_brief)):
            self._hold(engine, *adopted)
            return
        if is_record(array):
            self._records = array.dtype
        data, dtype = on_host(array, "a Buffer's contents")
        self._allocate(engine, data.shape, dtype)
        self._fill(data)

    @classmethod
    def zeros(
        cls, shape: Any, dtype: Any = mx.float32, device: Device | str | None = None
    ) -> "Buffer":
        """A buffer of zeros, made on the device."""
        buffer = cls.__new__(cls)
        buffer._allocate(engine_for(device), to_shape(shape, "shape"), to_dtype(dtype, "dtype"))
        return buffer

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._shape

    @property
    def dtype(self) -> mx.Dtype:
        """The type of its elements."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._size

    @property
    def nbytes(self) -> int:
        """The number of bytes."""
        return self._size * self._dtype.size

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self._engine.device

    @property
    def closed(self) -> bool:
        """Whether it has been freed."""
        return self._held is None

    def array(self) -> mx.array:
        """A copy of what the launches so far have left in it."""
        storage, bits = self._storage(), BY_NAME[NUMPY[self._dtype].name]
        copy = mx.zeros(self._shape, bits, stream=mx.cpu)
        if self._size:
            storage.read(_bytes_of(np.asarray(copy)))
        mx.eval(copy := copy.view(self._dtype, stream=mx.cpu) if bits != self._dtype else copy)
        return copy

    def write(self, array: Any) -> None:
        """Replace the contents with an array of the same shape, or with one number."""
        self._storage()
        what, noun = "the array to write", type(self).__name__
        if is_tensor(array) and array.is_cuda and self._takes(resolved(array)):
            return
        if isinstance(array, int | float | complex | np.number | list | tuple):
            array = to_typed(array, self._dtype, f"this {noun}")
        data, dtype = on_host(array, what)
        if dtype != self._dtype:
            raise LaunchError(
                f"{what} is {name_of(dtype)}, but this {noun} is {name_of(self._dtype)}."
                " Convert it with astype."
            )
        if data.ndim and data.shape != self._shape:
            raise LaunchError(f"{what} has shape {data.shape}, but this {noun} has {self._shape}.")
        self._fill(data)

    def close(self) -> None:
        """Free it, once the launches already made are done."""
        storage, self._held = self._held, None
        if storage is not None:
            storage.close()
            del self._finaliser

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"on {self.device}"
        return f"<Buffer {self._shape} {name_of(self._dtype)}, {place}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy. NumPy has no bfloat16, so that comes as float32."""
        if copy is False:
            raise ValueError("a Buffer stays on its device, so NumPy can only have a copy.")
        data = self._storage().snapshot().view(NUMPY[self._dtype]).reshape(self._shape)
        if self._records is not None:
            data = data.view(self._records)[..., 0]
        elif self._dtype == mx.bfloat16:
            data = np.asarray(data.astype(np.uint32) << 16).view(np.float32)
        return data if dtype is None else data.astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        """The memory itself where the device can share it, or else a copy."""
        if capsule := self._storage().share(self._shape, self._dtype, options):
            return capsule
        if options.get("copy") is False:
            raise BufferError(f"a Buffer on {self.device} can only be exported as a copy.")
        options = {name: value for name, value in options.items() if value is not None}
        if self._dtype != mx.bfloat16:
            return np.asarray(self).__dlpack__(**options)
        options.setdefault("dl_device", self.__dlpack_device__())  # On a Mac, MLX's is Metal.
        return self.array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage().dlpack_device

    def __reduce__(self) -> NoReturn:
        noun = type(self).__name__
        raise TypeError(f"a {noun} cannot be copied or pickled. Use wb.{noun}(b), or b.array().")

    def _allocate(self, engine: Engine, shape: tuple[int, ...], dtype: mx.Dtype) -> None:
        check_fits("a Buffer", shape, dtype, engine.device)
        self._hold(engine, engine.allocate(math.prod(shape) * dtype.size), shape, dtype)

    def _hold(
        self, engine: Engine, storage: Storage, shape: tuple[int, ...], dtype: mx.Dtype
    ) -> None:
        self._engine, self._shape, self._dtype, self._size = engine, shape, dtype, math.prod(shape)
        self._held, self._finaliser = storage, storage.finaliser()

    def _takes(self, tensor: Any) -> bool:
        """Copy a tensor that fits, if that need not pass through the host."""
        fits = (tensor.shape, str(tensor.dtype)) == (self._shape, f"torch.{name_of(self._dtype)}")
        return fits and self._storage().take(tensor)

    def _fill(self, data: np.ndarray) -> None:
        """With an array of its shape, or with one number."""
        if self._size and data.ndim:
            self._storage().write(_bytes_of(np.ascontiguousarray(data)))
        elif self._size:
            self._storage().fill(data.tobytes())

    def _storage(self, name: str | None = None) -> Storage:
        if self._held is None:
            noun = type(self).__name__
            which = f"this {noun}" if name is None else f"the {noun} given for {name!r}"
            raise LaunchError(f"{which} is closed. Make a new one.")
        return self._held

    def _resident(self, name: str, writable: bool) -> Resident:
        return Resident(name, self._shape, self._dtype, self._storage(name), writable)


def engine_of(
    device: Device | str | None, values: Sequence[Any], default: Device | str | None = None
) -> Engine:
    """The engine of ``device``, or else of the Buffers among ``values``, or else the default."""
    if device is None:
        for value in values:
            if isinstance(value, Buffer):
                return value._engine
            if is_struct(value):
                for _, member in members_of("", value):
                    if isinstance(member, Buffer):
                        return member._engine
    return engine_for(default if device is None else device)


def on_host(value: Any, what: str) -> tuple[np.ndarray, mx.Dtype]:
    """The value's bits in NumPy, with no copy where there need be none, and its type."""
    if is_record(value):
        return np.asarray(value)[..., None].copy().view(np.uint8), mx.uint8
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8), mx.uint8
    if isinstance(value, np.ndarray) and value.dtype in NUMPY.values():
        return np.asarray(value), BY_NAME[value.dtype.name]
    array = value.array() if isinstance(value, Buffer) else to_array(value, what)
    return bits_of(array), array.dtype


def _bytes_of(contiguous: np.ndarray) -> memoryview:
    return contiguous.reshape(-1).view(np.uint8).data
