"""What Apple's compiler accepts runs on the CPU, and compiles for a card."""

import numpy as np
import pytest
from valid_metal import SAMPLES, TOP, kernel, result_of

import workbench as wb


@pytest.mark.parametrize("name", SAMPLES)
def test_it_runs(name):
    assert result_of(name) == SAMPLES[name][1]


@pytest.mark.parametrize("name", SAMPLES)
def test_it_compiles_for_a_card(name):
    assert for_a_card(SAMPLES[name][0]).cubin


def for_a_card(text):
    pytest.importorskip("cuda.core")
    from workbench.engines.cuda import engine

    launch = wb.compile(TOP + text).k._bind(np.zeros(8, np.float32), grid=1).launch
    return engine._fitted(launch, engine.passing(launch), "cuda:0", "sm_90")[0]


def test_threadgroup_memory_that_is_used_needs_a_size():
    text = SAMPLES["threadgroup parameters that nothing uses"][0].replace("<false>", "<true>")
    with pytest.raises(wb.LaunchError, match="'s' of k needs a size"):
        wb.compile(TOP + text).k(np.zeros(1, np.float32), grid=1)
    with pytest.raises(wb.LaunchError, match="'s' of k needs a size"):
        for_a_card(text)


def test_a_kernel_with_tensor_operations_is_refused_by_name():
    library = wb.compile(TOP + SAMPLES["a plain kernel beside tensor operations"][0])
    with pytest.raises(wb.CompileError, match="tensor ops cannot run off a Mac"):
        library.product(np.zeros(1, np.float16), grid=1)


def test_a_misspelt_position_is_still_refused():
    library = wb.compile("kernel void k(device float* out, uint i [[thread_position_in_gird]]) {}")
    with pytest.raises(wb.CompileError, match="Did you mean 'thread_position_in_grid'"):
        library.k(np.zeros(1, np.float32), grid=1)


def test_indices_may_be_any_constant():
    text = """
        namespace slots { constexpr int after(int n) { return n + 1; } enum class Id { a = 2 }; }
        template <class T, int N> kernel void f(
            device T* out [[buffer(N - 1)]], constant T& x [[buffer(N - 3)]],
            threadgroup T* a [[threadgroup(slots::after(N) + sizeof(T))]],
            threadgroup T* b [[threadgroup(static_cast<int>(slots::Id::a))]]) {
          *a = x; *b = 2; *out = *a * *b;
        }
        template [[host_name("k")]] kernel decltype(f<float, 3>) f<float, 3>;"""
    out = np.zeros(1, np.float32)
    wb.compile(TOP + text).k(5, out, grid=1, threadgroup_memory={8: 16, 2: 16})
    assert out[0] == 10


def test_global_attributes_differ_between_threads():
    text = """
        uint i [[thread_position_in_grid]];
        struct In { uint t [[thread_position_in_threadgroup]]; };
        uint twice() { return 2 * i; }
        kernel void k(In in, device uint* out) { out[i] = 100 * twice() + in.t; }"""
    out, index = np.zeros(4096, np.uint32), np.arange(4096)
    wb.compile(TOP + text).k(out, grid=4096, threadgroup=8)
    assert out.tolist() == (200 * index + index % 8).tolist()


@pytest.mark.parametrize(
    ("header", "statements", "message"),
    [
        (
            "template <class P> bool f(P) { return is_same_v<P, device float*>; }",
            "*out = f(out) + f(&s[0]);",
            "line 3: this is_same_v compares address spaces",
        ),
        (
            "template <class P> struct Far : false_type {};"
            "template <class T> struct Far<device T*> : true_type {};",
            "*out = Far<decltype(&s[0])>::value;",
            "line 3: Far is specialised by address space",
        ),
        (
            "int f(const device float*) { return 1; } int f(threadgroup float*) { return 2; }"
            "template <class P> int g(P p) { return f(p); }",
            "*out = g(out) + g(&s[0]);",
            "line 3: this call chooses an overload of f by address space",
        ),
        (
            "struct A { int n; A(const device float*) : n(1) {} A(threadgroup float*) : n(2) {} };",
            "*out = A(out).n;",
            "line 4: this call chooses an overload of A by address space",
        ),
        (
            "struct A { int f() thread { return 1; } int f() const device { return 2; } };",
            "*out = ((device A*)out)->f();",
            "line 4: this call chooses an overload of f by address space",
        ),
    ],
    ids=["trait", "specialisation", "in a template", "constructor", "this"],
)
def test_a_choice_by_address_space_is_refused_and_never_wrong(header, statements, message):
    library = wb.compile(TOP + kernel(f"threadgroup float s[1]; {statements}", header))
    with pytest.raises(wb.CompileError, match=message):
        library.k(np.zeros(1, np.float32), grid=1)
