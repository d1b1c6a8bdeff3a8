"""torch's tensors as arguments. torch is never imported: whoever has a tensor has done that."""

import sys
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import mlx.core as mx

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call
from workbench.calls.values import is_struct, is_tensor, members_of, resolved, to_dtype
from workbench.core.arguments import Resident
from workbench.engines import engine_for
from workbench.errors import LaunchError


def among(values: tuple) -> list[Any]:
    """The tensors among these values, and inside their dicts."""
    inside = [item for value in values if is_struct(value) for _, item in members_of("", value)]
    return [value for value in (*values, *inside) if is_tensor(value)]


def device_of(tensors: list[Any]) -> str | None:
    """The card of the first that is on one."""
    return next((str(tensor.device) for tensor in tensors if tensor.is_cuda), None)


def _check(tensor: Any) -> None:
    if tensor.is_meta or tensor.is_nested or tensor.layout != sys.modules["torch"].strided:
        raise LaunchError("a tensor must be dense and hold its data: not sparse, nested or meta.")
    if str(tensor.dtype) not in ("torch.float64", "torch.complex128"):
        to_dtype(tensor.dtype, "a tensor's type")


def viewed(value: Any) -> Any:
    """A NumPy view of a tensor that can have one. Anything else stays as it is."""
    if not is_tensor(value) or value.dtype == sys.modules["torch"].bfloat16:
        return value
    if not value.is_cpu or value.is_conj() or value.is_neg():
        return value
    view = value.detach().numpy()
    if repeats(value):
        view.flags.writeable = False
    return view


def repeats(value: Any) -> bool:
    """Whether it is a tensor that `expand` made, which could keep only one of many writes."""
    steps = zip(value.shape, value.stride(), strict=True) if is_tensor(value) else ()
    return any(size > 1 and not step for size, step in steps) and value.numel() > 0


class Loan(Buffer):
    """A copy of a tensor. It lasts as long as the launches that were bound to it."""

    _is_brief = True

    def __init__(self, tensor: Any, device: Any) -> None:
        super().__init__(tensor, device)
        self.tensor = tensor

    def _resident(self, name: str, writable: bool) -> Resident:
        resident = super()._resident(name, writable)
        resident.owner = self
        return resident


class Loans:
    """For each tensor, a NumPy view of it or else a Buffer, which a card fills without the host."""

    def __init__(self, device: Any) -> None:
        self._device, self._lent = device, dict[int, tuple[Any, Any]]()

    def stand_in(self, value: Any) -> Any:
        if is_struct(value):
            if isinstance(value, Mapping):
                return {name: self.stand_in(item) for name, item in value.items()}
            return list(map(self.stand_in, value))
        if not is_tensor(value):
            return value
        if id(value) not in self._lent:
            _check(value)
            self._lent[id(value)] = value, self._held(value.detach())
        return self._lent[id(value)][1]

    def _held(self, tensor: Any) -> Any:
        if (view := viewed(tensor)) is not tensor:
            return view
        stays = tensor.is_cuda and engine_for(self._device).device.kind == "cuda"
        return Loan(resolved(tensor if stays else tensor.cpu()), self._device)

    def repaying(self, call: Call) -> Call:
        """The same call, which ends by giving the tensors what the kernel wrote."""
        storages = {argument.storage for argument in call.launch.arguments if argument.writable}
        written = [
            (tensor, held)
            for tensor, held in self._lent.values()
            if isinstance(held, Buffer) and held._held in storages
        ]
        if any(tensor.dtype == sys.modules["torch"].float64 for tensor, _ in written):
            raise LaunchError("the kernel may write to a float64 tensor. Metal has only float32.")
        for (one, _), (other, _) in combinations(written, 2):
            if overlap(one, other):
                raise LaunchError(
                    "two tensors overlap in memory, and the kernel may write to both."
                    " Pass the same tensor for both, or separate ones."
                )
        if not written:
            return call
        repaying = _Repaying(*call)
        repaying.owed = written
        return repaying


class _Repaying(Call):
    owed: list[tuple[Any, Buffer]]

    def run(self) -> list[mx.array]:
        outputs, torch = super().run(), sys.modules["torch"]
        for tensor, held in self.owed:
            if held.size:
                tensor.detach().copy_(torch.from_dlpack(held))
            if tensor.is_cuda:  # The next call may be given that memory.
                torch.cuda.synchronize(tensor.device)
        return outputs


def overlap(one: Any, other: Any) -> bool:
    """Whether the stretches of memory that they lie in do."""
    starts, ends = zip(_span(one), _span(other), strict=True)
    return max(starts) < min(ends)


def _span(tensor: Any) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size()
