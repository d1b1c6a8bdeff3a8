import copy
import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core.dtypes import METAL_NAMES
from workbench.engines import engine_for


@pytest.mark.parametrize("dtype", METAL_NAMES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_what_goes_in_comes_out(dtype, shape):
    array = mx.array(np.arange(1, np.prod(shape) + 1).reshape(shape)).astype(dtype).T
    buffer = wb.Buffer(array)
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == (array.shape, dtype, array.nbytes)
    assert buffer.array().dtype == dtype
    assert buffer.array().tolist() == np.asarray(buffer).tolist() == array.tolist()
    assert mx.array_equal(wb.Buffer.zeros(shape, dtype).array(), mx.zeros(shape, dtype))


def test_nothing_is_shared_with_what_went_in_or_came_out():
    source = np.ones(4)
    buffer = wb.Buffer(source)
    source[:] = 2
    first, twin = buffer.array(), wb.Buffer(buffer)
    buffer.write(np.arange(4.0)[::-1])
    assert first.tolist() == twin.array().tolist() == [1] * 4
    assert (buffer.dtype, buffer.array().tolist()) == (mx.float32, [3, 2, 1, 0])


def test_python_numbers_take_the_buffers_type():
    buffer = wb.Buffer.zeros(3, "uint8")
    buffer.write(7)
    assert buffer.array().tolist() == [7] * 3
    buffer.write([1, 2, 255])
    assert buffer.array().tolist() == [1, 2, 255]


def test_records_come_back_as_records():
    records = np.array([(1.5, 2), (3.5, 4)], [("mass", "f4"), ("id", "u4")])
    assert np.asarray(wb.Buffer(records)).tolist() == records.tolist()


def test_dlpack_both_ways():
    class Tensor:
        def __dlpack__(self, **options):
            return np.arange(5, dtype=np.int16).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    assert np.from_dlpack(wb.Buffer(Tensor(), device="cpu")).tolist() == [0, 1, 2, 3, 4]


def test_closing_or_dropping_frees_it():
    engine = engine_for(None)
    before = engine.usage().buffers
    with wb.Buffer.zeros(1 << 20) as buffer:
        dropped = wb.Buffer.zeros(1 << 20)
        assert engine.usage().buffers - before >= 8 << 20
        assert repr(buffer) == f"<Buffer (1048576,) float32, on {buffer.device}>"
    del dropped
    buffer.close()
    engine.synchronize()
    assert engine.usage().buffers <= before
    for use in buffer.array, lambda: buffer.write(0), lambda: wb.Buffer(buffer):
        with pytest.raises(wb.LaunchError, match="this Buffer is closed"):
            use()


def test_a_shallow_copy_would_share_memory_and_is_refused():
    with pytest.raises(TypeError, match=re.escape("Use wb.Buffer(b)")):
        copy.copy(wb.Buffer([1]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.write(np.ones(5, np.int32)), "has shape (5,), but this Buffer has (2,)"),
        (lambda b: b.write(np.ones(2)), "is float32, but this Buffer is int32"),
        (lambda b: b.write([1, 2**31]), "this Buffer is int32, which cannot hold 2147483648"),
        (lambda b: wb.Buffer("text"), "a Buffer's contents must be an array"),
        (lambda b: wb.Buffer.zeros((2**30, 2**20)), "GB of memory, but the largest buffer"),
        (lambda b: wb.Buffer.zeros(-1), "a size cannot be negative"),
    ],
)
def test_misuse_is_named_and_loses_nothing(misuse, message):
    buffer = wb.Buffer([1, 2])
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        misuse(buffer)
    assert buffer.array().tolist() == [1, 2]
