import pytest

LOAD = "[metal::Device] Unable to load kernel "
FAILED = "[METAL] Command buffer execution failed: "


@pytest.mark.parametrize(
    ("message", "note"),
    [
        (
            LOAD + "v_Sqrtcomplex64complex64",
            "dtype (v_Sqrtcomplex64complex64).\nRun that operation",
        ),
        (
            LOAD + "custom_kernel_tile_float\nThreadgroup memory size (40192) exceeds the maximum"
            " threadgroup memory allowed (32768)",
            "declares 40192 bytes of threadgroup memory, and the GPU allows 32768.",
        ),
        (
            "Thread group size (1024) is greater than  the maximum allowed threads per"
            " threadgroup (896).",
            "Use a threadgroup of at most 896 threads",
        ),
        ("[metal::start_capture] Failed to start: Capturing is not supported.", "`workbench lab`"),
        ("Failed to start: Capture layer is not inserted.", "MTL_CAPTURE_ENABLED=1"),
        (
            "[metal::malloc] Attempting to allocate 99 bytes which is greater than the maximum"
            " allowed buffer size of 64 bytes.",
            "One array needs 99 bytes, and the largest buffer on this GPU holds 64.",
        ),
        ("[metal::malloc] Resource limit (499000) exceeded.", "499000 buffers are alive"),
        ("[malloc] Unable to allocate 64 bytes.", "out of memory"),
        (FAILED + "Insufficient Memory (00000008).", "mx.clear_cache()"),
        (FAILED + "Caused GPU Timeout Error (00000002).", "ran too long"),
        (FAILED + "Caused GPU Address Fault Error (0000000b).", "--check"),
        ("[metal::Device] Unable to build metal library from source\n", "your own line"),
    ],
)
def test_a_note_follows_an_error_of_mlx(run, message, note):
    cell = run(f"raise RuntimeError({message!r})", fails=True)
    assert "RuntimeError" in cell.printed
    assert note in cell.bundles[0]["text/plain"] and "wb-card" in cell.html


def test_the_real_error_of_a_metal_kernel_with_no_gpu(run):
    cell = run(
        "k = mx.fast.metal_kernel('k', ['x'], ['y'], 'y[0] = x[0];')\n"
        "k(inputs=[mx.ones(1)], output_shapes=[(1,)], output_dtypes=[mx.float32],"
        " grid=(1, 1, 1), threadgroup=(1, 1, 1), stream=mx.cpu)",
        fails=True,
    )
    assert "call wb.emulate() first" in cell.text


def test_other_errors_are_left_alone(run):
    cell = run("raise RuntimeError('something else', 3)", fails=True)
    assert "Traceback" in cell.printed and not cell.bundles


def test_our_errors_have_no_traceback(run):
    cell = run("wb.kernel('', ['a'], [])", fails=True)
    assert (
        cell.text == "LaunchError: a kernel needs at least one output, such as outputs=['out'].\n"
    )


def test_an_error_deep_in_a_cell_says_where_it_came_from(run):
    cell = run("def make():\n    return wb.Buffer.zeros(-1)\nmake()", fails=True)
    assert cell.text.splitlines()[1:] == ["(from line 2, in make: return wb.Buffer.zeros(-1))"]
