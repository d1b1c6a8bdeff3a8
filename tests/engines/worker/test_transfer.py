import struct

import mlx.core as mx
import numpy as np
import pytest

from workbench.core.arguments import Bytes, InPlace, Input, Layout, Output
from workbench.core.dtypes import METAL_NAMES
from workbench.core.launch import Launch, Source
from workbench.engines.worker.transfer import Transfer

VIEWS = {
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, 1:, ::-2],
    "broadcast": lambda a: mx.broadcast_to(a[1, :, :1], (5, 3, 2)),
    "scalar": lambda a: a[1, 2, 3],
    "empty": lambda a: a[:0],
}


def transfer_of(arguments):
    return Transfer(Launch("k", Source("", ()), "k", tuple(arguments), (1, 1, 1), (1, 1, 1)))


def content(place):
    return place.block.bytes[: place.nbytes]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize("dtype", [mx.uint8, mx.bfloat16, mx.complex64])
def test_the_strides_lead_to_each_element(view, contiguous, dtype):
    array = VIEWS[view](mx.arange(24).reshape(2, 3, 4).astype(dtype))
    given = Input("x", array, contiguous)
    parts = (Layout(given, part) for part in ("shape", "strides", "ndim"))
    place, shape, strides, ndim = transfer_of([given, *parts]).places
    assert struct.unpack("i", ndim) == (array.ndim,)
    assert tuple(np.frombuffer(shape, np.int32)) == array.shape
    for index in np.ndindex(array.shape):
        at = place.origin + int(np.dot(index, np.frombuffer(strides, np.int64))) * dtype.size
        found = mx.array(content(place)[at : at + dtype.size]).view(dtype)
        assert found.item() == array[index].item()


@pytest.mark.parametrize("dtype", METAL_NAMES)
def test_outputs_are_filled_or_zeroed_even_in_used_memory(dtype):
    for init in (3, None):
        transfer = transfer_of([Output("out", (2, 3), dtype, init)])
        (out,) = transfer.deliver()
        transfer.close()
        assert out.dtype == dtype and mx.array_equal(out, mx.full((2, 3), init or 0).astype(dtype))


def test_an_initial_integer_is_exact():
    assert transfer_of([Output("out", (), mx.uint64, 2**64 - 3)]).deliver()[0].item() == 2**64 - 3


def test_a_strided_numpy_array_is_written_back_in_place():
    whole = np.zeros((3, 4), np.int16)
    transfer = transfer_of([InPlace("y", whole.T[::2], mx.int16, True), Bytes("big", bytes(5000))])
    content(transfer.places[0]).view(np.int16)[:] = range(1, 7)
    transfer.deliver()
    assert whole.tolist() == [[1, 0, 4, 0], [2, 0, 5, 0], [3, 0, 6, 0]]
    assert transfer.places[1].nbytes == 5000


def test_a_matrix_and_its_transpose_are_two_arguments():
    square = np.arange(4, dtype=np.uint8).reshape(2, 2)
    places = transfer_of(
        [InPlace("a", square, mx.uint8, False), InPlace("b", square.T, mx.uint8, False)]
    ).places
    assert [content(place).tolist() for place in places] == [[0, 1, 2, 3], [0, 2, 1, 3]]
