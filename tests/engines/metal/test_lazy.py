"""Bodies, through the text that the real MLX writes for a Mac."""

import warnings

import fake_metal
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core import events
from workbench.errors import WorkbenchWarning

INDEX = "uint i = thread_position_in_grid.x;\n"
X = np.arange(64, dtype=np.float32)


@pytest.fixture
def add():
    return wb.kernel(INDEX + "out[i] = a[i] + b[i];", ["a", "b"], ["out"], name="add")


def test_inputs_go_to_mlx_as_they_are_and_only_the_first_call_evaluates(mac, add):
    a, heard = mx.array(X), []
    with events.listen(heard.append):
        first, second = add(a, a), add(a[:32], a[32:])
    assert mac.calls[0]["inputs"][0] is a and "compile_options" not in mac.calls[0]
    assert [array is first for array in mac.evaluated] == [True]
    np.testing.assert_array_equal(first, 2 * X)
    np.testing.assert_array_equal(second, X[:32] + X[32:])
    assert [event.details for event in heard if event.kind == "launch"] == [
        {"grid": (n, 1, 1), "threadgroup": (n, 1, 1), "enqueued": True} for n in (64, 32)
    ]


def test_it_is_one_node_of_a_compiled_graph(mac, add):
    graph = []
    mx.export_function(graph.append, mx.compile(lambda x: add(x, x)), mx.array(X))
    assert [node["name"] for node in graph if node["type"] == "primitive"] == ["CustomKernel"]
    assert mac.evaluated == []
    add(X, X)
    assert len(mac.evaluated) == 1


def test_every_option_reaches_the_text(mac):
    kernel = wb.kernel(
        """uint2 at = thread_position_in_grid.xy;  // é ²
        uint i = at.y * x_shape[1] + at.x;
        out[i] = T(twice(x[elem_to_loc(i, x_shape, x_strides, x_ndim)]) * s + SHIFT + N);
        #ifdef __FAST_MATH__
        if (ON) flags[i] = few[1];
        #endif""",
        ["x", "s", "few"],
        ["out", "flags"],
        header="float twice(float v) { return 2 * v; }",
        contiguous=False,
        math="fast",
    )
    x = X[:35].reshape(7, 5)
    out, flags = kernel(
        mx.array(x).astype(mx.bfloat16).T,
        0.5,
        [3, 4],
        dtype={"flags": mx.int32},
        grid=(7, 5),
        threadgroup=(4, 2),
        template={"N": -2, "ON": True},
        defines={"SHIFT": 0.5},
    )
    np.testing.assert_array_equal(out.astype(mx.float32), x.T - 1.5)
    np.testing.assert_array_equal(flags, np.full((5, 7), 4))


@pytest.mark.parametrize(
    ("init", "lazy"),
    [(2**24, True), ({"low": 7}, True), (2**24 + 1, False), ({"low": 2**31 - 1, "n": 0}, False)],
)
def test_init_is_never_rounded(mac, init, lazy):
    kernel = wb.kernel(
        INDEX + "atomic_fetch_min_explicit(&low[0], x[i], memory_order_relaxed);"
        " atomic_fetch_add_explicit(&n[0], 1, memory_order_relaxed);",
        ["x"],
        ["low", "n"],
        atomic=True,
    )
    low, n = kernel(mx.arange(3, 19), shape=2, grid=16, init=init)
    inits = init if isinstance(init, dict) else {"low": init, "n": init}
    assert low.tolist() == [3, inits["low"]]
    assert "n" not in inits or n.tolist() == [inits["n"] + 16, inits["n"]]
    assert (len(mac.calls), len(mac.committed)) == (lazy, not lazy)


def test_what_runs_outside_the_graph_refuses_to_be_traced(mac):
    kernel = wb.kernel(INDEX + "p[i] = q[i] = x[i];", ["x"], ["p", "q"], name="copy")
    for transform in (mx.compile, mx.grad, mx.vmap):
        with pytest.raises(wb.LaunchError, match=r"copy runs .*its init=.*cannot trace"):
            transform(lambda x: kernel(x, init={"p": 0, "q": 1})[0].sum())(mx.ones((8, 8)))


def test_a_compile_error_is_at_the_users_line_every_time(mac):
    kernel = wb.kernel(INDEX + "out[i] = missing;", ["x"], ["out"])
    for _ in range(2):
        with pytest.raises(wb.CompileError, match="undeclared identifier 'missing'") as caught:
            kernel(X)
        assert (caught.value.file, caught.value.line) == ("source", 2)
        assert caught.value.excerpt.startswith("  2 | out[i] = missing;")


BUILD = "[metal::Device] Unable to build metal library from source\n"
LOAD = "[metal::Device] Unable to load kernel custom_kernel_add_float\n"


@pytest.mark.parametrize(
    ("said", "kind", "message"),
    [
        (
            BUILD + "source:1:6: warning: unused variable 'j'\nsource:2:10: error: assigning to"
            " 'bfloat16_t' (aka 'bfloat') from incompatible type 'float'\nout[i] = a[i] + b[i];\n"
            "         ^~~~~~~~~~~\n",
            wb.CompileError,
            r"source, line 2: .*bfloat.*\n  2 \| out\[i\] = a\[i\] \+ b\[i\];\n    \| {10}\^~{10}",
        ),
        (BUILD + "program_source:459:10: error: odd\n", wb.CompileError, "^odd$"),
        (BUILD + "mlx/backend/metal/kernels/utils.h:9:1: error: odd\n", wb.CompileError, "^odd$"),
        (
            BUILD + "error: invalid value 'metal4.0' in '-std=metal4.0'\n",
            wb.CompileError,
            "^invalid value 'metal4.0'",
        ),
        (
            BUILD + "source:2:1: error: use of undeclared identifier 'printf'\n",
            wb.CompileError,
            "--device cpu",
        ),
        (
            LOAD + "Threadgroup memory size (40192) exceeds the maximum threadgroup memory"
            " allowed (32768)\n",
            wb.CompileError,
            "^add uses 40192 bytes of threadgroup memory, and Metal allows 32768\n.*half",
        ),
        (
            LOAD + "Compute function exceeds available stack space\n",
            wb.CompileError,
            "^Metal cannot load add: Compute function exceeds available stack space$",
        ),
        (
            "[METAL] Command buffer execution failed: Caused GPU Address Fault Error (0b).",
            wb.KernelFault,
            r"^add failed on the GPU: Caused GPU Address Fault Error \(0b\)\. Run it with --check",
        ),
        (
            "[METAL] Command buffer execution failed: Insufficient Memory"
            " (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory).",
            wb.LaunchError,
            "^there is not enough GPU memory for add",
        ),
        (
            f"[METAL] Command buffer execution failed: {fake_metal.IGNORED}.",
            wb.KernelFault,
            "^add did not run, because other work had failed",
        ),
        ("[metal::malloc] Resource limit (499000) exceeded.", wb.LaunchError, "not enough GPU"),
        ("[metal::Device] Unable to load kernel v_Sqrtcomplex64complex64", RuntimeError, "v_Sqrt"),
    ],
)
def test_apples_errors(mac, add, said, kind, message):
    mac.fail_next = RuntimeError(said)
    with pytest.raises(kind, match=message):
        add(X, X)


def test_the_thread_limit_is_explained_also_after_a_smaller_group_ran(mac, add):
    mac.max_threads, ones = 896, mx.ones(1024)
    add(ones, ones)
    with pytest.raises(wb.LaunchError, match=r"1024 threads .* add: .* 896\. .* many registers"):
        add(ones, ones, threadgroup=1024)


def test_prepare_compiles_and_learns_the_limit_without_running(mac, add):
    mac.max_threads, ones = 896, mx.ones(1024)
    assert mac.engine.prepare(add._bind(ones, ones)[1]) == {"max_threads": 896}
    add(ones, ones)
    assert mac.texts[0] == mac.texts[1] and mac.buffers == []
    with pytest.raises(wb.LaunchError, match="this GPU allows it 896"):
        mac.engine.prepare(add._bind(ones, ones, threadgroup=1024)[1])


def test_a_timeout_is_said_to_have_no_effect(mac, add):
    with pytest.warns(WorkbenchWarning, match="cannot be stopped, so timeout= has no effect"):
        np.testing.assert_array_equal(add(X, X, timeout=1), 2 * X)


def test_it_uses_mlxs_own_function_under_emulation(mac, add):
    with wb.emulate(device="cpu") as emulation:
        np.testing.assert_array_equal(add(X, X), 2 * X)
    assert emulation.launches == 0


def test_a_body_is_timed_by_the_gpus_clock_one_launch_after_another(mac, add):
    call = add._bind(X, X)
    mac.engine.prepare(call.launch._replace(hot=True))
    staged, compiled = call.stage(), len(mac.texts)
    seconds = staged.run(5)
    (commands,) = mac.committed
    assert seconds == commands.end - commands.start and len(commands.encoder.dispatches) == 5
    assert mac.calls == [] and compiled == len(mac.texts) == 1
    np.testing.assert_array_equal(staged.results()["out"], 2 * X)
    staged.close()


def test_an_output_is_not_cleared(mac):
    assert wb.kernel("out[0] = x[0];", ["x"], ["out"])(X, grid=1)[1:].all()


def test_nans_are_blamed_on_the_fast_functions_that_a_body_calls(mac):
    source = INDEX + "out[i] = tanh(x[i]) + 0 * metal::precise::sqrt(x[i]);"
    kernel = wb.kernel(source, ["x"], ["out"])
    assert np.isnan(kernel(X)[50]) and np.isnan(kernel(wb.Buffer(X))[50])
    assert mac.engine.nan_advice(kernel._bind(X).launch).endswith(" Write precise::tanh.")
    cured = wb.kernel(source.replace("tanh", "precise::tanh"), ["x"], ["out"])
    assert cured(X)[50] == 1 and not mac.engine.nan_advice(cured._bind(X).launch)


def test_twenty_inputs_with_their_shapes(mac):
    names = [f"x{n}_" for n in range(20)]
    terms = " + ".join(f"{name}[i % {name}_shape[0]]" for name in names)
    kernel = wb.kernel(f"{INDEX}out[i] = {terms};", names, ["out"], name="many")
    dtypes = ("float32", "int8", "float16", "int64", "bool")
    arrays = [np.arange(n + 1).astype(dtypes[n % 5]) for n in range(20)]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        outs = [kernel(*arrays, shape=50) for _ in range(2)]
    assert [str(warning.message)[:86] for warning in said] == [
        "many takes 41 buffers and Metal allows 31, so its inputs are copied into slabs at each"
    ]
    assert said[0].filename == __file__
    np.testing.assert_array_equal(outs[1], sum(np.resize(a, 50).astype("f4") for a in arrays))


@pytest.mark.filterwarnings("ignore:.*copied into slabs")
def test_55_arrays_in_slabs_under_the_largest_buffer(mac):
    mac.info["max_buffer_length"] = 2048
    inputs, outputs = [f"x{n}_" for n in range(20)], [f"y{n}" for n in range(34)]
    lines = [f"y{n}[i] = x{n % 20}_[i] * k + {n};" for n in range(33)]
    lines.append("y33[i] = x0_[elem_to_loc(i, x0__shape, x0__strides, x0__ndim)];")
    kernel = wb.kernel(INDEX + "\n".join(lines), [*inputs, "k"], outputs)
    data = np.arange(20 * 70, dtype=np.float32).reshape(20, 10, 7)
    dtypes = dict.fromkeys(outputs[::3], mx.int32)
    results = kernel(*(mx.array(a).T for a in data), 2, dtype=dtypes, grid=69, init=-1)
    for n, result in enumerate(results):
        expected = data[n % 20].T * 2 + n if n < 33 else data[0].T.copy()
        expected[-1, -1] = -1
        assert result.dtype == (mx.float32 if n % 3 else mx.int32)
        np.testing.assert_array_equal(result, expected)
    assert max(array.nbytes for array in mac.calls[0]["inputs"]) <= 2048


def test_a_shortcut_is_given_only_once_the_kernel_has_compiled(mac, add):
    launch = add._bind(X, X)[1]
    assert mac.engine.shortcut(launch) is None
    add(X, X)
    np.testing.assert_array_equal(mac.engine.shortcut(launch)([mx.ones(64)] * 2)[0], np.full(64, 2))
    assert mac.engine.shortcut(launch._replace(timeout=1)) is None


@pytest.mark.filterwarnings("ignore:.*copied into slabs")
def test_packing_keeps_atomics_odd_inputs_and_tracing(mac):
    names = [f"x{n}_" for n in range(30)]
    total = " + ".join(f"{name}[i]" for name in names) + " + z[i].imag + float(b) + none_shape[0]"
    source = f"{INDEX}atomic_fetch_add_explicit(&out[i % 2], {total}, memory_order_relaxed);"
    kernel = wb.kernel(source, [*names, "z", "b", "none"], ["out"], atomic=True)

    def call(x):
        odd = x * 1j, mx.array(2, mx.bfloat16), mx.zeros(0)
        return kernel(*[x] * 29, mx.broadcast_to(x[1], (64,)), *odd, shape=2, grid=64, init=1)

    np.testing.assert_array_equal(call(mx.array(X)), (30 * X + 3).reshape(-1, 2).sum(0) + 1)
    graph = []
    mx.export_function(graph.append, mx.compile(call), mx.array(X))
    assert [node.get("name") for node in graph].count("CustomKernel") == 1
