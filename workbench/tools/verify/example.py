"""Takes an example's arguments apart, and makes a trial's from them."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.texture import Texture
from workbench.calls.values import is_record, to_array
from workbench.core.dtypes import BY_NAME, name_of
from workbench.core.textures import Sampler, TextureLayout
from workbench.tools.reference import as_numpy
from workbench.tools.verify import values
from workbench.tools.verify.sizes import Lengths, Sizes

FLOATS = mx.float32, mx.float16, mx.bfloat16
_FEW = 4  # So many integers are more likely parameters than data.


class Trial(NamedTuple):
    """How a trial's arguments differ from the example's."""

    lengths: tuple[int, ...]  # One for each of `Sizes.free`.
    values: str = values.LIKE
    dtype: mx.Dtype | None = None  # In place of `T`.
    layout: str = ""
    only: str = ""  # The one array that gets the values and the layout, or all.
    adapted: str = ""  # One of `values.ADAPTATIONS`.
    period: int = 0  # After so many elements the values repeat, so that they fit on a line.

    def along(self, axis: int, length: int) -> "Trial":
        return self._replace(lengths=(*self.lengths[:axis], length, *self.lengths[axis + 1 :]))


class Array(NamedTuple):
    name: str
    given: Any
    data: np.ndarray
    dtype: mx.Dtype | None  # None for records.
    channels: values.Shape = ()  # The last axis of an image, which never varies.

    @property
    def lengths(self) -> values.Shape:
        return self.data.shape[: self.data.ndim - len(self.channels)]

    @property
    def is_float(self) -> bool:
        return self.data.dtype.kind in "fc"


def mapped(function: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """``function`` of each value inside plain lists, tuples and dicts, with its name."""
    if type(value) is dict:
        return {key: mapped(function, f"{name}.{key}", item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, f"{name}[{n}]", item) for n, item in enumerate(value))
    return function(name, value)


def leaves(names: Sequence[str], args: Sequence[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in zip(names, args, strict=True):
        mapped(found.__setitem__, name, value)
    return found


def is_array(value: Any) -> bool:
    return isinstance(value, mx.array | np.ndarray | np.void | Buffer)


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


class Example:
    def __init__(self, names: Sequence[str], args: Sequence[Any], seed: int) -> None:
        self.names, self._args, self._seed = names, args, seed
        given = leaves(names, args)
        every = [_array(name, value) for name, value in given.items() if is_array(value)]
        self._parameters = [array for array in every if _holds_parameters(array, every)]
        self.arrays = [array for array in every if not _holds_parameters(array, every)]
        # The integers among the arguments. One that equals a length or a size follows it.
        self.numbers = {int(value) for value in given.values() if is_integer(value)}
        for array in self._parameters:
            self.numbers.update(int(n) for part in _integers_in(array.data) for n in part.flat)
        self.opaque = [name for name, value in given.items() if _is_opaque(value)]
        self.keep_channels({n: v._layout for n, v in given.items() if isinstance(v, Texture)})
        self.held: set[str] = set()  # The arrays that keep the example's values.
        self.element: mx.Dtype | None = None  # What `T` is in the example.

    @property
    def itself(self) -> Trial:
        return Trial(self.sizes.free, values.EXAMPLE)

    @property
    def varied(self) -> list[Array]:
        return [a for a in self.arrays if a.dtype is not None and a.name not in self.held]

    @property
    def has_only_masks(self) -> bool:
        """Whether all the floats that vary keep to the example's few values."""
        floats = [array.data for array in self.varied if array.is_float]
        return bool(floats) and all(map(values.is_mask, floats))

    def keep_channels(self, textures: Mapping[str, TextureLayout]) -> None:
        """Of the arrays that are these textures. It sets `sizes` to all the other lengths."""
        self.arrays = [
            a._replace(channels=a.data.shape[len(textures[a.name].size) :])
            if a.name in textures
            else a
            for a in self.arrays
        ]
        lengths = {n for array in self.arrays for n in array.lengths if n > 1}
        self.sizes = Sizes(tuple(sorted(lengths, reverse=True)))

    def each(self, function: Callable[[str, Any], Any], args: Sequence[Any]) -> tuple:
        return tuple(mapped(function, *pair) for pair in zip(self.names, args, strict=True))

    def shapes(self, trial: Trial) -> list[values.Shape]:
        now = self.sizes.lengths(trial.lengths)
        return [(*(now.get(n, n) for n in a.lengths), *a.channels) for a in self.arrays]

    def elements(self, trial: Trial) -> int:
        return max(map(math.prod, self.shapes(trial)), default=0)

    def extents(self, trial: Trial) -> Lengths:
        """What each length, and each array's size, has become."""
        pairs = zip(self.arrays, self.shapes(trial), strict=True)
        sizes = {a.data.size: math.prod(shape) for a, shape in pairs if a.data.size > 1}
        return {**sizes, **self.sizes.lengths(trial.lengths)}

    def axes(self, length: int) -> list[str]:
        """Those of the first array that has this length, as a rule would spell them."""
        for a in self.arrays:
            if length in a.lengths:
                return [
                    f"{a.name}.shape[{axis}]" for axis, n in enumerate(a.lengths) if n == length
                ]
        return [f"the size {length}"]

    def arguments(self, trial: Trial) -> tuple:
        """New ones each time, since a kernel may write to them. Raises `values.Refused`."""
        extents, made = self.extents(trial), {}
        for number in self.numbers - extents.keys():
            if any(1 < number < was and now <= number for was, now in extents.items()):
                raise values.Refused(f"the argument {number} may be a count or an index")
        for array, shape in zip(self.arrays, self.shapes(trial), strict=True):
            chosen = trial.only in ("", array.name)
            data = self._contents(array, shape, trial if chosen else Trial(trial.lengths))
            if trial.period and trial.adapted != "sorted" and values.may_repeat(array.data):
                data = np.resize(data.flat[: trial.period], shape)
            dtype = trial.dtype if trial.dtype and array.dtype == self.element else array.dtype
            made[array.name] = _like(array, data, dtype)
            if trial.layout and chosen and isinstance(array.given, mx.array) and data.ndim:
                made[array.name] = values.LAYOUTS[trial.layout][0](made[array.name])
        for array in self._parameters:
            for part in _integers_in(data := array.data.copy()):
                part[...] = np.reshape([extents.get(int(n), n) for n in part.flat], part.shape)
            dtype = trial.dtype if trial.dtype and array.dtype == self.element else array.dtype
            made[array.name] = _like(array, data, dtype)

        def leaf(name: str, value: Any) -> Any:
            if trial == self.itself and isinstance(value, mx.array):
                return value[...]  # With its own strides.
            if is_integer(value):
                return type(value)(extents.get(int(value), value))
            return made.get(name, value)

        return self.each(leaf, self._args)

    def _contents(self, array: Array, shape: values.Shape, trial: Trial) -> np.ndarray:
        example, kind = array.data, trial.values
        kept = array.name in self.held or array.dtype is None or not example.size
        if kept or (kind == values.EXAMPLE and shape == example.shape):
            return values.resized(example, shape)
        kind = values.LIKE if kind == values.EXAMPLE else kind
        random = np.random.default_rng([self._seed, zlib.crc32(f"{array.name}{kind}".encode())])
        if array.is_float:
            data = values.floats(example, shape, kind, random)
        else:
            longest = self.elements(self.itself)
            data = values.integers(example, shape, kind, random, self.extents(trial), longest)
        if trial.adapted == "sorted" or (trial.adapted and array.is_float):
            return values.ADAPTATIONS[trial.adapted](data) if data.ndim else data
        return data


def _array(name: str, given: Any) -> Array:
    if is_record(given) or (isinstance(given, Buffer) and given._records is not None):
        return Array(name, given, np.array(given), None)
    data, dtype = as_numpy(given)
    return Array(name, given, data.copy(), BY_NAME.get(dtype) or to_array(given, name).dtype)


def _is_opaque(value: Any) -> bool:
    """Whether it may hold sizes or data, in a form that cannot be varied."""
    plain = int | float | complex | np.generic | str | mx.Dtype | Sampler | None
    return not (is_array(value) or isinstance(value, plain) or callable(value))


def _holds_parameters(array: Array, every: Sequence[Array]) -> bool:
    """Whether it is a scalar, a struct or a shape, whose integers may be lengths."""
    others = [other.data.shape for other in every if other is not array and other.data.size > _FEW]
    if array.data.size == 1:
        return any(other.data.size > 1 for other in every)
    few = array.data.dtype.kind in "iu" and array.data.ndim == 1 and array.data.size <= _FEW
    return few and bool(others) and not any(array.data.size in shape for shape in others)


def _integers_in(data: np.ndarray) -> Iterator[np.ndarray]:
    for member in data.dtype.names or ():
        yield from _integers_in(data[member])
    if data.dtype.kind in "iu":
        yield data


def _like(array: Array, data: np.ndarray, dtype: mx.Dtype | None) -> Any:
    """``data`` in the kind of array that the example had."""
    given = array.given
    if dtype is None:
        return Buffer(data, given.device) if isinstance(given, Buffer) else data
    if isinstance(given, np.ndarray) and dtype != mx.bfloat16:
        return data.astype(given.dtype if dtype == array.dtype else name_of(dtype))
    made = mx.array(data).astype(dtype)
    if isinstance(given, mx.array):
        return made
    if isinstance(given, Texture):
        return Texture(made, given.device, kind=given.kind)
    return Buffer(made, given.device if isinstance(given, Buffer) else None)
