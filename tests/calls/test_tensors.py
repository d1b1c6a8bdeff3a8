import gc

import numpy as np
import pytest

import workbench as wb
from workbench.engines import engine_for

torch = pytest.importorskip("torch")

FILE = """
struct Args { device TYPE* y; const device TYPE* x; };
kernel void add(const device TYPE* x, device TYPE* y, uint i [[thread_position_in_grid]]) {
  y[i] += x[i];
}
kernel void inside(constant Args& args, uint i [[thread_position_in_grid]]) {
  args.y[i] += args.x[i];
}
kernel void both(device TYPE* x, device TYPE* y, uint i [[thread_position_in_grid]]) {
  y[i] = x[i];
}
"""
ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"
TYPES = {"float": torch.float32, "bfloat": torch.bfloat16, "int": torch.int32}


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def place(request):
    return request.param


def numbers(place, name="float"):
    return torch.arange(24, device=place).reshape(4, 6).to(TYPES[name])


@pytest.mark.parametrize("name", TYPES)
def test_a_body_reads_and_writes_tensors_of_any_strides(place, name):
    add, a = wb.kernel(ADD, ["a", "b"], ["out"]), numbers(place, name)
    target = torch.zeros_like(a).t()
    assert add(a.t(), a.t(), into=target) is target
    assert torch.equal(target, 2 * a.t())
    assert wb.matches(add(a, b=a, grid=lambda a: a.size), 2 * a)
    assert add.check(a, a).ok


@pytest.mark.parametrize("name", TYPES)
def test_a_file_writes_a_tensor_in_place(place, name):
    library, x = wb.compile(FILE, defines={"TYPE": name}), numbers(place, name)
    y = torch.ones((4, 12), dtype=x.dtype, device=place)
    library.add(x, y[:, ::2], grid=24)
    library.inside({"x": x, "y": y[:, 1::2]}, grid=12)
    assert torch.equal(y[:, ::2], x + 1) and torch.equal(y[:2, 1::2], x[:2] + 1)
    before = y.clone()
    assert library.add.check(x, y, grid=24).ok and torch.equal(y, before)


def test_a_parameter_of_a_model_can_be_read(place):
    weight = numbers(place).requires_grad_()
    assert wb.matches(wb.kernel(ADD, ["a", "b"], ["out"])(weight, weight), 2 * weight)


def test_what_could_not_come_back_is_refused(place):
    x = numbers(place, "bfloat")
    with pytest.raises(wb.LaunchError, match="overlap in memory"):
        wb.compile(FILE, defines={"TYPE": "bfloat"}).both(x[1:], x[:-1], grid=18)
    with pytest.raises(wb.LaunchError, match="float64"):
        wb.compile(FILE, defines={"TYPE": "float"}).add(x.float(), x.double(), grid=24)


def test_the_copies_are_freed(place):
    add, x = wb.compile(FILE, defines={"TYPE": "bfloat"}).add, numbers(place, "bfloat")
    engine = engine_for(place if place == "cuda" else None)
    held = []
    for _ in range(4):
        add(x, x.clone(), grid=24)
        gc.collect()
        held.append(engine.usage().buffers)
    assert held[-1] <= held[1]


def test_a_tensor_on_a_card_never_passes_through_the_host(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("there is no card")
    from workbench.engines.cuda.context import Context

    copied = []
    monkeypatch.setattr(Context, "copy", lambda _, name, pieces, inward: copied.extend(pieces))
    monkeypatch.setattr(torch.Tensor, "cpu", None)
    a = numbers("cuda")
    wb.kernel(ADD, ["a", "b"], ["out"])(a, a, into=a)
    held = wb.Buffer.zeros((6, 4))
    held.write(a.t().double())
    texture = wb.Texture(a.reshape(4, 2, 3))
    assert not copied
    assert torch.equal(torch.from_dlpack(held), a.t())
    assert torch.equal(torch.from_dlpack(texture)[..., :3].flatten(), a.flatten())
    np.testing.assert_array_equal(a.tolist(), 2 * np.arange(24).reshape(4, 6))


def test_verify_takes_tensors_as_its_example():
    add = wb.compile(FILE, defines={"TYPE": "float"}).add.with_options(grid=lambda x: x.size)
    x = numbers("cpu")
    assert add.verify(x, x.clone(), reference=lambda x, y: x + y, budget=1).ok
    assert not add.verify(x, x.clone(), reference=lambda x, y: x + abs(y)).ok


def test_destinations_may_interleave_but_not_share_elements():
    source = "uint i = thread_position_in_grid.x; p[i] = x[i]; q[i] = -x[i];"
    pair, x, both = wb.kernel(source, "x", "p q"), np.arange(8, dtype="f"), torch.zeros(8, 2)
    pair(x, into=[both[:, 0], both[:, 1]])
    np.testing.assert_array_equal(both, np.stack([x, -x], 1))
    with pytest.raises(wb.LaunchError, match="the same memory"):
        pair(x, into=[both[:, 0], both.numpy()[:, 0]])


def test_an_expanded_tensor_is_read_but_not_written():
    add, ones = wb.kernel(ADD, "a b", "out"), torch.ones(1).expand(8)
    negated = (ones * 2j).conj().imag
    np.testing.assert_array_equal(add(ones, negated), np.full(8, -1))
    with pytest.raises(wb.LaunchError, match="is expanded"):
        add(ones, ones, into=ones)
    with pytest.raises(wb.LaunchError, match="read-only"):
        wb.compile(FILE, defines={"TYPE": "float"}).add(torch.arange(8.0), ones, grid=8)


def test_a_loop_that_reuses_its_copies_keeps_each_calls_values(place):
    add = wb.kernel(ADD, ["a", "b"], ["out"])
    ones = torch.ones(1 << 20, dtype=torch.bfloat16, device=place)
    sums = [add(n * ones, ones, into=torch.empty_like(ones)) for n in range(20)]
    assert all((each == n + 1).all() for n, each in enumerate(sums))


IMAGES = """
#include <metal_stdlib>
using namespace metal;
kernel void read(device float4* out, texture2d<float> image, uint2 p [[thread_position_in_grid]]) {
  out[p.y * image.get_width() + p.x] = image.read(p);
}
kernel void wipe(texture2d<float, access::write> image) { image.write(0, uint2(0)); }
"""


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8])
def test_a_tensor_is_an_image(place, dtype, channels):
    values = np.arange(24 * channels).reshape(4, 6, channels)
    image = torch.tensor(values.T.copy(), device=place, dtype=dtype).permute(2, 1, 0)
    want = np.ones((4, 6, 4))
    want[..., :channels] = values / (255 if dtype == torch.uint8 else 1)
    library = wb.compile(IMAGES)
    for given in (image, wb.Texture(image)):
        out = torch.zeros((4, 6, 4), device=place)
        library.read(out, given, grid=(6, 4))
        np.testing.assert_allclose(out.tolist(), want, rtol=1e-6)
    with pytest.raises(wb.LaunchError, match=r"needs a wb\.Texture"):
        library.wipe(image, grid=1)


def test_a_tensor_that_torch_has_yet_to_negate_is_negated(place):
    add = wb.kernel(ADD, ["a", "b"], ["out"])
    lazy = torch.tensor([1 + 2j], device=place).conj().imag
    held = wb.Buffer.zeros(1)
    held.write(lazy)
    assert add(lazy, held).tolist() == [-4]
    image = torch.full((1, 1), 1 + 2j, device=place).conj().imag
    wb.compile(IMAGES).read(out := np.zeros(4, np.float32), image, grid=1)
    assert out.tolist() == [-2, 0, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.to_sparse(), "not sparse"),
        (lambda x: x.to("meta"), "or meta"),
        (lambda x: x.to(torch.float8_e4m3fn), "float8_e4m3fn"),
    ],
)
def test_a_tensor_that_no_kernel_could_read_is_refused(change, message):
    with pytest.raises(wb.LaunchError, match=message):
        wb.kernel(ADD, ["a", "b"], ["out"])(change(torch.ones(4)), torch.ones(4))
