"""These run on the default device, so on a card where there is one."""

import ctypes
import importlib.util
import io
import re
import sys
from array import array
from types import ModuleType
from unittest import mock

import fake_mac
import numpy as np
import pytest

import workbench as wb
from workbench.cli.run import main
from workbench.msl import toolchain

SOURCE = """#include <metal_stdlib>
using namespace metal;
kernel void add(const device float* x [[buffer(0)]], device float* sum [[buffer(1)]],
                uint i [[thread_position_in_grid]]) {
  sum[i] += x[i];
}
kernel void scale(constant float& by [[buffer(2)]], device float* x [[buffer(0)]],
                  uint i [[thread_position_in_grid]]) {
  x[i] *= by;
}
kernel void sizes(device uint* out, uint i [[thread_position_in_grid]],
                  uint grid [[threads_per_grid]], uint group [[threads_per_threadgroup]]) {
  if (i == 0) { out[0] = grid; out[1] = group; }
}
"""
X = np.random.default_rng(0).integers(-99, 99, 1024).astype(np.float32)

needs_clang = pytest.mark.skipif(toolchain.zig_path() is None, reason="needs the CPU engine")


@pytest.fixture
def mc():
    with wb.emulate():
        yield importlib.import_module("metalcompute")


@pytest.fixture
def fork():
    with wb.emulate():
        yield importlib.import_module("metalcomputebabel")


def opened(module, name="add"):
    device = module.Device()
    return device, device.kernel(SOURCE).function(name)


def floats(buffer):
    return np.frombuffer(buffer, np.float32)


def test_inputs_may_be_any_buffer_and_are_copied(mc):
    device, add = opened(mc)
    out, untouched = device.buffer(X.nbytes), X.copy()
    for given in X, array("f", X), X.tobytes(), X.reshape(32, 32), device.buffer(X):
        add(np.int64(X.size), given, out)
    add(X.size, X, untouched)
    add(0, X, out)
    np.testing.assert_array_equal(floats(out), 5 * X)
    np.testing.assert_array_equal(untouched, X)


def test_buffers_bind_by_slot_and_have_no_type(mc):
    device, scale = opened(mc, "scale")
    x = device.buffer(X.view(np.uint8))
    scale(X.size, x, b"unused", np.float32(3), b"one too many")
    np.testing.assert_array_equal(floats(x), 3 * X)


def test_whole_threadgroups_run_and_their_spare_threads_do_no_harm(mc):
    device, sizes = opened(mc, "sizes")
    sizes(1025, out := device.buffer(8))
    assert memoryview(out).cast("I").tolist() == [2048, 1024]
    add, out = device.kernel(SOURCE).function("add"), device.buffer(12)
    add(3, X[:3], out)
    np.testing.assert_array_equal(floats(out), X[:3])


VIEWS = {
    "frombuffer": floats,
    "memoryview": lambda b: memoryview(b).cast("f"),
    "asarray": lambda b: np.asarray(b).view(np.float32),
    "slice": lambda b: floats(b).reshape(32, 32)[:].ravel(),
    "ndarray": lambda b: np.ndarray(X.shape, np.float32, b),
    "ndarray of a memoryview": lambda b: np.ndarray(X.shape, np.float32, memoryview(b)),
    "ctypes": lambda b: (ctypes.c_float * X.size).from_buffer(b),
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_view_and_the_kernel_see_each_others_writes(mc, make):
    device, add = opened(mc)
    x, out = device.buffer(X), device.buffer(X.nbytes)
    x_view, out_view = make(x), make(out)
    want_x, want = X.copy(), np.zeros_like(X)
    for step in range(3):
        x_view[step] = want_x[step] = 1000
        out_view[step + 9] = want[step + 9] = -1000
        add(X.size, x, out)
        want += want_x
        np.testing.assert_array_equal(list(out_view), want)
    x_view[20] = want_x[20] = 7
    del x_view, x, out
    np.testing.assert_array_equal(list(out_view), want)


def test_any_order_of_launches_views_and_modifications(fork):
    device, add = opened(fork)
    rng, views = np.random.default_rng(1), [None] * 3
    buffers, want = [device.buffer(X) for _ in views], [X.copy() for _ in views]
    for _ in range(400):
        action, a, at = rng.integers(6), rng.integers(3), rng.integers(X.size)
        if action == 0:
            device.init_command_buffer()
            for _ in range(rng.integers(4)):
                source, target = rng.permutation(3)[:2]
                add(X.size, buffers[source], buffers[target])
                want[target] += want[source]
            device.commit_command_buffer()
            device.wait_command_buffer()
        elif action == 1:
            views[a] = floats(buffers[a]) if views[a] is None else None
        elif action == 2:
            (floats(buffers[a]) if views[a] is None else views[a])[at] = want[a][at] = at
        elif action == 3:
            buffers[a].modify(X, at, X.size - at)
            want[a][at:] = X[: X.size - at]
        elif action == 4:
            assert bytes(buffers[a]) == want[a].tobytes()
        for view, expected in zip(views, want, strict=True):
            assert view is None or np.array_equal(view, expected)
    assert np.isfinite(want).all()


def test_a_buffer_stays_on_the_device_unless_it_is_viewed(mc):
    device, add = opened(mc)
    x, out = device.buffer(X), device.buffer(X.nbytes)
    kind = type(out._device._storage())

    def copies():
        add(X.size, x, out)
        with (
            mock.patch.object(kind, "read", autospec=True, side_effect=kind.read) as read,
            mock.patch.object(kind, "write", autospec=True, side_effect=kind.write) as write,
        ):
            add(X.size, x, out)
        return write.call_count, read.call_count

    assert copies() == (0, 0)
    view = floats(out)
    assert copies() == (1, 1)
    del view
    assert copies() == (0, 0)
    assert io.BytesIO().write(out) == X.nbytes
    np.testing.assert_array_equal(floats(out), 6 * X)


def test_a_buffer_is_freed_with_its_last_reference(mc):
    device, add = opened(mc)
    add(X.size, X, out := device.buffer(1 << 20))
    held = device._engine.usage().buffers
    del out
    assert device._engine.usage().buffers == held - (1 << 20)


def test_a_view_that_cannot_be_fetched_is_refused(mc, capsys):
    device, add = opened(mc)
    add(X.size, X, out := device.buffer(X.nbytes))
    out._device.close()
    with pytest.raises(SystemError):
        memoryview(out)
    assert "this Buffer is closed" in capsys.readouterr().err


def test_the_forks_calls_run_when_they_are_committed(fork):
    device, add = opened(fork)
    device.set_external_gpu(1)
    x, out = device.buffer(np.uint64(X.nbytes)), device.buffer(X.nbytes)
    view = floats(out)
    device.init_command_buffer()
    handles = [add(X.size, x, out) for _ in range(2)]
    x.modify(X, 0, X.size)
    assert not view.any()
    with pytest.raises(fork.error, match="would wait for ever"):
        device.wait_command_buffer()
    device.commit_command_buffer()
    device.wait_command_buffer()
    del handles
    device.sync_buffers((out,))
    np.testing.assert_array_equal(view, 2 * X)
    with pytest.raises(fork.error, match=r"call init_command_buffer\(\) first"):
        add(X.size, x, out)
    with pytest.raises(fork.error, match=r"only Device.buffer\(\)s, not ndarray"):
        add(X.size, X, out)


@pytest.mark.parametrize(("start", "count"), [(1, 4), (-1, 1), (0, -1), (0, 5)])
def test_modify_stays_inside_both_arrays(fork, start, count):
    with pytest.raises(fork.error, match="modify cannot copy"):
        fork.Device().buffer(16).modify(X[:4], start, count)


def test_the_first_interface(mc):
    out = np.ones_like(X)
    mc.init()
    with pytest.raises(mc.error, match="Not ready to compute"):
        mc.run(X, out, X.size)
    mc.compile(SOURCE, "add")
    mc.run(X, out, X.size)
    mc.rerun(X.size)
    np.testing.assert_array_equal(out, X)
    with pytest.raises(mc.error, match="float32 or uint8"):
        mc.run(X.astype(np.float64), out, X.size)
    mc.release()
    with pytest.raises(mc.error, match="Not ready to compile"):
        mc.compile(SOURCE, "add")


def test_the_one_device_is_the_emulations(mc):
    (listed,) = mc.get_devices()
    assert listed.deviceName == wb.default_device().name
    assert str(mc.Device(0)) == f"metalcompute.Device({listed.deviceName})"
    assert not hasattr(mc.Device(), "init_command_buffer")


TEXTURED = "kernel void k(metal::texture2d<float> picture) {}"
LIMITED = "[[max_total_threads_per_threadgroup(64)]] kernel void k(device int* x) {}"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda d: type(d)(1), "Cannot create device 1"),
        (lambda d: d.buffer(0), "Could not make buffer"),
        (lambda d: d.buffer(1 << 44), "the largest buffer on"),
        (lambda d: d.buffer([1.0]), "this list is no C-contiguous buffer"),
        (lambda d: d.buffer(X[::2]), "this ndarray is no C-contiguous buffer"),
        (lambda d: d.buffer(X.reshape(32, 32).T), "this ndarray is no C-contiguous buffer"),
        (lambda d: d.kernel("float twice(float x) { return 2 * x; }"), "has no kernel"),
        (lambda d: d.kernel("kernel void k() {\nnothing; }").function("k"), "source, line 2"),
        (lambda d: d.kernel(SOURCE).function("ad"), "not found: 'ad'. Did you mean 'add'?"),
        (lambda d: d.kernel(SOURCE).function("scale")(1, X, X), "takes 'by' as buffer(2)"),
        (lambda d: d.kernel(SOURCE).function("add")(X, X), "should be an integer kernel count"),
        (lambda d: d.kernel(SOURCE).function("add")(-1, X, X), "integer kernel count"),
        (lambda d: d.kernel(TEXTURED).function("k"), "'picture', but metalcompute binds only"),
        (lambda d: d.kernel(LIMITED), "[[max_total_threads_per_threadgroup]] cannot"),
    ],
)
def test_misuse_raises_the_packages_error(mc, misuse, message):
    with pytest.raises(mc.error, match=re.escape(message)):
        misuse(mc.Device())


@needs_clang
def test_checking_sees_true_lengths_and_keeps_the_results(mc):
    device, add = opened(mc)
    x, out, short = device.buffer(X), device.buffer(X.nbytes), device.buffer(40)
    add(X.size, x, out)
    with wb.emulate(check=True) as checked:
        add(X.size, x, out)
        assert not checked.findings
        add(10, x, short)
    add(X.size, x, out)
    np.testing.assert_array_equal(floats(out), 3 * X)
    np.testing.assert_array_equal(floats(short), X[:10])
    assert {(f.kind, f.line, f.buffer) for f in checked.findings} == {("out-of-bounds", 5, "sum")}
    assert checked.launches == 2


@needs_clang
def test_a_fault_is_raised_by_the_call():
    wild = "kernel void k(device int* x, uint i [[thread_position_in_grid]]) { x[i << 16] = 1; }"
    with wb.emulate(device="cpu"):
        device = importlib.import_module("metalcompute").Device()
        with pytest.raises(wb.KernelFault):
            device.kernel(wild).function("k")(1, device.buffer(4))


@needs_clang
@pytest.mark.parametrize(("length", "status"), [(4096, 0), (4092, 1)])
def test_the_command_checks_a_program(tmp_path, length, status):
    (script := tmp_path / "program.py").write_text(
        "import metalcompute\ndevice = metalcompute.Device()\n"
        f"device.kernel({SOURCE!r}).function('add')(1024, bytes(4096), device.buffer({length}))"
    )
    assert main(["--check", str(script)]) == status


def test_leaving_puts_the_real_package_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "metalcompute", real := ModuleType("metalcompute"))
    with wb.emulate():
        assert sys.modules["metalcompute"] is not real
        assert importlib.util.find_spec("metalcomputebabel")
    assert sys.modules["metalcompute"] is real
    assert "metalcomputebabel" not in sys.modules


@needs_clang
def test_on_a_mac_it_stands_in_only_to_check():
    with fake_mac.pretend(max_threads=512) as mac:
        with wb.emulate():
            assert not {"metalcompute", "metalcomputebabel"} & sys.modules.keys()
        with wb.emulate(check=True) as checked:
            device, sizes = opened(sys.modules["metalcompute"], "sizes")
            sizes(1025, out := device.buffer(8))
    assert memoryview(out).cast("I").tolist() == [1536, 512]
    assert checked.ok
    assert mac.committed
