import random

import numpy as np
import pytest

import workbench as wb
from workbench.msl import packing
from workbench.msl.declarations import outline
from workbench.msl.packing import Slab

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
COUNT = 40
SUM = " + ".join(f"{n + 1} * a{n}[i]" for n in range(COUNT))
THREAD = "uint i [[thread_position_in_grid]]"


def listed(pattern):
    return "".join(pattern.format(n=n) for n in range(COUNT))


ARRAYS = listed("  const device float* a{n},\n")
BODY = f"{{\n  out[i] = scale * ({SUM});\n}}\n"
REST = f"device float* out, constant float& scale, {THREAD}"
FILES = {
    "indices, comments and a thread first": f"""
        // kernel void not_this(device float* a) {{
        [[kernel, max_total_threads_per_threadgroup(64)]] void k({THREAD}, /* ) */
        {listed("device const float *__restrict a{n} [[ buffer({n}) ]], // , (" + chr(10))}
        device float out[] [[buffer(FIRST)]],
        #ifdef MISSING
        device int* absent,
        #endif
        constant float &scale [[buffer(Scale)]]) {BODY}""",
    "macros write the kernel": f"""
        #define FIELDS(X) {listed("X({n}) ")}
        #define FIELD(n) Field a##n [[buffer(n)]],
        #define KERNEL(name) kernel void name(FIELDS(FIELD) \\
            {REST})
        typedef const device float* Field;
        KERNEL(k) {BODY}
        KERNEL(other) {{ out[i] = 0; }}""",
    "a template, instantiated in full": f"""
        template <typename T, int N = (1)>
        kernel void sum({listed("const device T* a{n}, ")} {REST}) {BODY}
        template [[host_name("" "k")]] kernel void sum<float, 1>(
            {listed("const device float*, ")} device float*, constant float&, uint);""",
}


@pytest.mark.parametrize("name", FILES)
def test_packed_text_computes_the_same(name):
    text = f"{HEAD}#define FIRST ({COUNT - 1} + 1)\nenum {{ Out = FIRST, Scale }};{FILES[name]}"
    kernel = outline(text).definition("k")
    assert [buffer.slot for buffer in kernel.buffers] == list(range(COUNT + 2))
    slabs = [Slab("device", n % 2) for n in range(COUNT + 1)] + [Slab("constant", 0)]
    packed = packing.pack(outline(text), kernel.name, slabs)
    assert packed.count("\n") == text.count("\n")
    assert all(len(each.buffers) <= 4 for each in outline(packed).kernels)

    data = np.random.default_rng(0).integers(-9, 9, (2, COUNT, 64)).astype(np.float32)
    offsets = np.array(
        [256 * n for n in range(COUNT)] + [256, 4], np.uint64
    )  # `out` is unused row 1.
    expected = 0.5 * sum((n + 1) * data[n % 2, n] for n in range(COUNT))
    scalars = np.array([0, 0.5], np.float32)
    memory = [array.view(np.int8) for array in (scalars, data[0], data[1])]
    wb.compile(packed, device="cpu").k(offsets, *memory, grid=64, threadgroup=64)
    np.testing.assert_array_equal(data[0, 1], expected)


def test_errors_keep_their_lines():
    text = f"{HEAD}kernel void k(\n{ARRAYS}{REST})\n{{\n  out[i] = missing;\n}}\n"
    with pytest.raises(wb.CompileError, match="missing") as caught:
        wb.compile(packing.exposed(outline(text), 0), device="cpu").k(grid=1)
    assert caught.value.line == COUNT + 6


def test_a_kernel_that_fits_is_left_as_written():
    text = f"kernel void k({''.join(f'device float* a{n}, ' for n in range(31))}{THREAD}) {{}}"
    assert packing.exposed(outline(text), 0) == text


def test_declarators():
    (kernel,) = outline(
        "kernel void k(constant float (&w)[9], device vec<vec<int, 2>, 2>* v [[buffer(0)]],"
        " threadgroup float* t, device int* [[function_constant(on)]]) {}"
    ).kernels
    assert [(b.name, b.slot, b.reference, b.condition) for b in kernel.buffers] == [
        ("w", 1, True, ""),
        ("v", 0, False, ""),
        ("parameter_4", 2, False, "on"),
    ]
    assert packing.prologue(kernel.buffers[:1], [Slab("constant", 0)]) == (
        "constant float ( & w ) [ 9 ] ="
        " *(constant float ( * ) [ 9 ])((constant char*)wb_constant0 + wb_offsets[0]);"
    )


def test_an_index_that_only_a_compiler_knows_is_refused():
    text = f"kernel void k({ARRAYS} device float* out [[buffer(sizeof(Big))]]) {{}}"
    with pytest.raises(wb.CompileError, match="the index of 'out' cannot be worked out"):
        packing.exposed(outline(text), 0)


def test_arrays_are_aligned_apart_and_within_the_limit():
    sizes = random.Random(0).choices(range(3000), k=200)
    places = packing.arrange(sizes, 8192)
    ends = {}
    for (number, offset), size in zip(places, sizes, strict=True):
        assert offset % 256 == 0 and ends.get(number, 0) <= offset and offset + size <= 8192
        ends[number] = offset + max(size, 1)
    assert len(ends) <= 1.2 * sum(sizes) / 8192 + 1


def test_damaged_text_is_read_without_a_crash():
    chance, words = random.Random(1), FILES["macros write the kernel"].split(" ")
    noise = ["(", ")", "[[", "]]", "[", ",", "<", ">>", "{", "\n#if", "\n#define", "kernel", "##"]
    for _ in range(150):
        damaged = [chance.choice(noise) if chance.random() < 0.02 else word for word in words]
        text = " ".join(damaged)
        try:
            assert packing.exposed(outline(text), 0).count("\n") == text.count("\n")
        except wb.CompileError as error:
            assert "cannot be packed" in str(error)
