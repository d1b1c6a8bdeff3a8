"""A Buffer's memory on a card, and its exchange with other libraries through DLPack."""

import ctypes
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import mlx.core as mx
from cuda.bindings import driver as cu

from workbench.core.arguments import Storage
from workbench.core.finaliser import Finaliser
from workbench.engines.cuda import dlpack
from workbench.engines.cuda.card import must
from workbench.engines.cuda.context import Context, Memory
from workbench.engines.worker import arena
from workbench.errors import LaunchError, unfinished

_CHUNK = 32 << 20  # Of host memory that a copy passes through.


class CudaStorage(Storage):
    """One that ``is_brief`` starts with any contents, and gives its memory back as spare."""

    def __init__(self, context: Context, nbytes: int, is_brief: bool = False) -> None:
        self.nbytes, self.device = nbytes, str(context.device)
        self.shared = False  # Whether another library may be using it.
        self._context, self.dlpack_device = context, (dlpack.CUDA, context.device.index)
        memory = context.borrow(nbytes) if is_brief else context.allocate(nbytes)
        self.held: Memory | None = memory
        self._returner = is_brief and Finaliser(partial(memory.session.returned.append, memory))

    def memory(self, name: str = "") -> Memory:
        which = f"the Buffer given for {name!r}" if name else "this Buffer"
        if self.held is None:
            raise LaunchError(f"{which} is closed.")
        if self.held.session is not self._context.current():
            raise LaunchError(
                f"{which} was lost when {self.device} was reset, after a fault, a timeout or an"
                " interrupt. Fill it again with write(), or make a new one."
            )
        if self.held.stale:
            raise unfinished(name, self.held.stale)
        return self.held

    def read(self, into: memoryview) -> None:
        self._copy(into.cast("B"), inward=False)

    def write(self, data: memoryview) -> None:
        with self._context.lock:
            self._revive()
            self._copy(data.cast("B"), inward=True)

    def fill(self, element: bytes) -> None:
        with self._context.lock:
            self._revive()
            self._context.call("fill", self._settled(), self.nbytes, element)

    def twin(self) -> Storage:
        with self._context.lock:
            twin = CudaStorage(self._context, self.nbytes, is_brief=True)
            self._context.call("duplicate", twin.memory().address, self._settled(), self.nbytes)
        return twin

    def take(self, array: Any) -> bool:
        with self._context.lock:
            self._revive()
            self.receive(dlpack.consume(array))
        return True

    def receive(self, tensor: dlpack.Tensor) -> None:
        """Copy a contiguous tensor of this process, on the card."""
        if not self.nbytes:
            return
        mapping = self._mapping()
        wait_for_this_process(tensor.card)
        with current(self._context.device.index):
            must(cu.cuMemcpyDtoD(mapping.address, tensor.address, self.nbytes))
            must(cu.cuCtxSynchronize())

    def share(self, shape: tuple[int, ...], dtype: mx.Dtype, options: Mapping[str, Any]) -> Any:
        if options.get("copy") or options.get("dl_device") not in (None, self.dlpack_device):
            raise BufferError(
                f"a Buffer on {self.device} is shared in place. For a copy, use .array()."
            )
        mapping = self._mapping()
        self.shared = True
        index, owner = self._context.device.index, (mapping, self._returner)
        return dlpack.export(dlpack.Tensor(mapping.address, shape, dtype, index, owner))

    def _mapping(self) -> "_Mapping":
        """Once the queued launches are done. It is slow to make, so spare memory keeps its own."""
        with self._context.lock:
            self._wait()
            memory = self.memory()
            if not self._returner:
                return _Mapping(self._context, memory.address, [memory])
            if not memory.mappings:
                memory.mappings.append(_Mapping(self._context, memory.address, []))
            return memory.mappings[0]

    def _revive(self) -> None:
        """All of it is about to be written, so no earlier fault matters."""
        self._wait()
        if self.held:
            self.held.stale = ""
        if self.held and self.held.session is not self._context.session():
            self.held, self.shared = self._context.allocate(self.nbytes), False

    def _settled(self) -> int:
        """Its address, once nothing else is using it."""
        self._wait()
        address = self.memory().address
        if self.shared:
            wait_for_this_process(self._context.device.index)
        return address

    def _wait(self) -> None:
        """For queued launches. With none, that would only cost a round trip."""
        if self._context.current() is None or self._context.session().running:
            self._context.synchronize()

    def _copy(self, host: memoryview, inward: bool) -> None:
        context, pool = self._context, arena.shared()
        with context.lock:
            address = self._settled()
            block = pool.borrow(min(self.nbytes, _CHUNK))
            for start in range(0, self.nbytes, _CHUNK):
                size = min(_CHUNK, self.nbytes - start)
                if inward:
                    block.bytes.data[:size] = host[start : start + size]
                context.copy("Buffer", [(address + start, block.offset, size)], inward)
                if not inward:
                    host[start : start + size] = block.bytes.data[:size]
            pool.give_back([block])


def adopt(
    context: Context, array: Any, is_brief: bool
) -> tuple[CudaStorage, tuple[int, ...], mx.Dtype] | None:
    """A copy of another library's array, or None if it is not on a card."""
    if array.__dlpack_device__()[0] != dlpack.CUDA:
        return None
    tensor = dlpack.consume(array)
    storage = CudaStorage(context, math.prod(tensor.shape) * tensor.dtype.size, is_brief)
    storage.receive(tensor)
    return storage, tensor.shape, tensor.dtype


def wait_for_this_process(index: int) -> None:
    """Wait for what torch or the like has queued, which the worker's launches are not behind."""
    with current(index):
        must(cu.cuCtxSynchronize())


@contextmanager
def current(index: int) -> Iterator[None]:
    must(cu.cuCtxPushCurrent(_primary(index)))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@cache
def _primary(index: int) -> Any:
    return must(cu.cuDevicePrimaryCtxRetain(must(cu.cuDeviceGet(index))))


class _Mapping:
    """The worker's memory, mapped into this process. What is ``kept`` stays allocated."""

    def __init__(self, context: Context, address: int, kept: list[Memory]) -> None:
        index = context.device.index
        context.synchronize()
        data, offset = context.call("share", address)
        handle = cu.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), data, len(data))
        with current(index):
            lazily = cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
            base = int(must(cu.cuIpcOpenMemHandle(handle, lazily)))
        self.address = base + offset
        driver = ctypes.CDLL("libcuda.so.1")  # The bindings run Python code for their results.
        self._finaliser = Finaliser(
            partial(driver.cuCtxPushCurrent_v2, ctypes.c_void_p(int(_primary(index)))),
            driver.cuCtxSynchronize,
            partial(driver.cuIpcCloseMemHandle, ctypes.c_uint64(base)),
            partial(driver.cuCtxPopCurrent_v2, ctypes.byref(ctypes.c_void_p())),
            kept.clear,  # Only now may the worker free it.
        )
