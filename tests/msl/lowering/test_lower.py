"""Metal that C++ cannot say as it stands gives the results that the specification defines."""

import random
import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core.launch import Source
from workbench.errors import WorkbenchWarning
from workbench.msl import toolchain
from workbench.msl.includes import source_of
from workbench.msl.lowering import lower, preprocess

TOP = "#include <metal_stdlib>\nusing namespace metal;\n"
X = np.arange(1, 9, dtype=np.float32)


def run(statements, header="", count=1, threads=1, x=X):
    source = f"uint i = thread_position_in_grid.x;\n{statements}"
    kernel = wb.kernel(source, ["x"], ["out"], header=header)
    return np.array(kernel(x, shape=count, dtype=mx.float32, grid=threads, init=0)).tolist()


def launch(text, name="k", count=1, *more, **options):
    out = np.zeros(count, np.float32)
    wb.compile(TOP + text)[name](out, *more, **{"grid": 1} | options)
    return out.tolist()


def test_keywords_in_comments_strings_and_macros():
    header = """
        #define SHARED(name) threadgroup float name[2]
        #define HALF_OF(x) ((x) * 0.5)
        constant char text[] = "device 1.0 v.xy";  // threadgroup double
    """
    statements = "SHARED(s); /* float* p; */ s[0] = HALF_OF(x[2]);\u00a0out[0] = s[0];"
    assert run(statements + "out[1] = sizeof(text);", header, 2) == [1.5, 16]


@pytest.mark.parametrize(("vector", "scalar"), [("half2", "bfloat"), ("packed_bfloat3", "half")])
def test_a_lane_is_cast_between_half_and_bfloat(vector, scalar):
    text = f"kernel void k(device float* out) {{ {vector} v(3); *out = {scalar}(v[1]); }}"
    assert launch(text) == [3]


def test_literals_have_metals_types():
    sizes = ["1.0", "1e3", ".5h", "1.5bf", "0x1p3", "1.f", "1ull", "0xfe", "1 ? 1.0H : 2.0h"]
    statements = "".join(f"out[{at}] = sizeof({text});" for at, text in enumerate(sizes))
    assert run(statements, count=len(sizes)) == [4, 4, 2, 2, 4, 4, 8, 4, 2]


def test_a_member_may_be_named_like_a_swizzle():
    header = "struct Stress { float xx, xy; float2 zw; };\n#define SET(a, b) (a) = (b)"
    statements = """
        Stress s = {.xx = 1, .xy = 2}, all[2];
        thread Stress* p = &s;
        float4 v = float4(x[0], x[1], x[2], x[3]);
        p->xy += v.xx.y; s.zw = v.zw; s.zw.xy += as_type<float2>(uint2(0)).xy + 1;
        SET(v.xy, s.zw.yx); all[1].xx = (v + 1).xy.x; v.wzyx.xy = float2(8, 9); ++v.xy;
        out[0] = s.xy; out[1] = all[1].xx;
        for (int k = 0; k < 4; ++k) out[2 + k] = v[k];"""
    assert run(statements, header, 6) == [3, 6, 6, 5, 9, 8]


def test_members_of_derived_classes_and_subscripts_of_swizzles_are_written():
    header = "struct A {}; struct B {}; struct C : A, B { float xy, zw[2]; };"
    statements = """
        C c; float4 v = 0; c.xy = 1; c.zw[1] = 2; v.wz[int(x[0])] = 3; v.yx[0] += 4;
        out[0] = c.xy; out[1] = c.zw[1]; out[2] = v.z; out[3] = v.yx[0];"""
    assert run(statements, header, 4) == [1, 2, 3, 4]


LOADS = """
    constant float table[1] = {4};
    float load(threadgroup float* p);
    inline float load(const device float* p) { return *p; }
    static float load(constant float* p) { return 10 * *p; }
    float load(const thread float* p) { return 100 * *p; }
    float load(threadgroup float* p) { return 1000 * *p; }
    template <class P> float any_load(P p) { return load(p); }"""


def test_a_call_chooses_among_overloads_by_address_space():
    statements = """
        threadgroup float s[2]; float own = s[1] = 3;
        out[0] = load(x + int(load(table)) / 40) + load(table) + load(&own) + load(s + 1);
        out[1] = any_load(table);"""
    assert run(statements, LOADS, 2) == [3342, 40]


def test_an_overload_in_another_space_is_not_chosen_for_being_a_closer_match():
    header = """
        float by_const(const threadgroup float* p) { return 1; }
        float by_const(device float* p) { return 2; }
        template <class U> float by_type(threadgroup U* p) { return 10; }
        float by_type(device float* p) { return 20; }
        template <class U> float special(device U* p) { return 0; }
        template <> float special(device float* p) { return 100; }
        float special(constant int* p, int n = 1);
        float special(constant int* p, int n) { return 0; }"""
    statements = """
        threadgroup float s[1];
        out[0] = by_const(s) + by_type(s); out[1] = by_const(out) + by_type(out) + special(out);"""
    assert run(statements, header, 2) == [11, 122]


def test_one_call_that_chooses_two_overloads_is_refused():
    with pytest.raises(wb.CompileError, match="give them different names"):
        run("out[0] = any_load(x) + any_load(table);", LOADS)


def test_enums_name_threadgroup_indices_and_take_numbers():
    text = """
        typedef enum Slot { First = 1, Second } Slot;
        namespace slots { constant int base = Second * 2, last = base + 1; }
        enum class Mode : short { add, take };
        kernel void k(device float* out, constant Mode& mode,
                      threadgroup float* a [[threadgroup(Slot::Second)]],
                      threadgroup float* b [[threadgroup(slots::last + 1)]]) {
          *a = 5; *b = 3; *out = mode == Mode::take ? *a - *b : *a + *b;
        }"""
    assert launch(text, "k", 1, 1, threadgroup_memory={2: 16, 6: 16}) == [2]


def test_threadgroup_variables_are_shared_and_their_pointers_are_not():
    header = "typedef threadgroup float Cell; struct Pair { float a, b; };"
    statements = """
        threadgroup float a[8], *mine = a + i, b[8] = {0};
        Cell c[8];
        alignas(16) volatile threadgroup Pair pair;
        threadgroup union { float f[8]; int n[8]; } u;
        threadgroup float* threadgroup first;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        *mine = x[i]; b[i] += 10 * x[i]; c[i] = 100 * x[i]; u.f[i] = 1000 * x[i];
        if (i == 3) { pair.b = 0.5; first = mine; }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        out[i] = a[7 - i] + b[7 - i] + c[7 - i] + u.f[7 - i] + pair.b * *first;"""
    assert run(statements, header, 8, 8) == (1111 * X[::-1] + 2).tolist()


def test_overloads_on_address_space():
    header = """
        float first(const device float* p) { return p[0]; }
        float first(constant float* q) { return q[0]; }
        float first(threadgroup float const* p) { return p[0]; }
        struct Box {
            float v;
            Box(float v) thread : v(v) {}
            Box(float v) constant : v(v) {}
            float get() const thread { return v; }
            float get() constant { return v; }
            operator bool() thread { return true; }
            operator bool() const device { return true; }
            static const constant float scale = 2.5;
        };
        float other(const device float* p) { return 1; }
        float other(constant float* p) { return 2; }"""
    assert run("out[0] = Box(first(x)).get() * Box::scale * bool(Box(0));", header) == [2.5]
    assert run("out[0] = other(x);", header) == [1]


def test_half_and_bfloat_cast_to_each_other():
    statements = """
        half h = 1.5h;
        out[0] = T(h); out[1] = static_cast<half>(x[1]); out[2] = (half)x[2]; out[3] = (T)h;"""
    assert run(statements, count=4, x=mx.array(X, mx.bfloat16)) == [1.5, 2, 3, 1.5]


def test_kernels_by_every_kind_of_name():
    text = """
        template <typename T, int N, enable_if_t<N < 9, bool> = true>
        kernel void fill(device T* out) { out[0] = N; }
        template [[host_name("a" "b")]] kernel void fill<float, 1>(device float*);
        template [[host_name("c")]] [[kernel]] decltype(fill<float, 2>) fill<float, 2>;
        typedef decltype(fill<float, 3>) filler;
        template [[host_name("d")]] kernel filler fill<float, 3>;
        template <> [[host_name("e")]] kernel void fill<float, 4>(device float* o) { *o = 40; }
        namespace outer::inner { kernel void f(device float* out) { out[0] = 5; } }
        float g(float x) { return x; }
        kernel void g(device float* out);
        kernel void g(device float* out) { out[0] = g(6.0); }"""
    want = {"ab": 1, "c": 2, "d": 3, "e": 40, "outer::inner::f": 5, "g": 6}
    assert {name: launch(text, name)[0] for name in want} == want


def test_buffers_take_named_indices_or_the_first_that_is_free():
    text = """
        enum Slot { result, second = 2 };
        kernel void k(constant float& c [[buffer(second)]], constant float& b, constant float& d,
                      device float* out [[buffer(result)]],
                      ushort2 at [[thread_position_in_grid]]) {
            out[at.y] = 100 * b + 10 * c + d;
        }"""
    assert launch(text, "k", 2, 1.0, 2.0, 3.0, grid=(1, 2)) == [123, 123]


CONSTANTS = """
    constant int n [[function_constant(0)]];
    constant float2 v [[function_constant(1)]];
    constant bool unused [[function_constant(2)]];
    constant float scale = is_function_constant_defined(v) ? v.y : 7;
    int twice() { return 2 * n; }
    kernel void k(device float* out) { out[0] = twice() * scale; }
    kernel void other(device float* out) { out[0] = unused; }"""


def test_function_constants_may_be_optional_or_another_kernels():
    assert launch(CONSTANTS, constants={"n": -3}) == [-42]
    assert launch(CONSTANTS, constants={"n": 1, "v": (0, 0.25)}) == [0.5]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({}, "needs a value for the function constant n. Pass constants={'n': ...}"),
        ({"n": 1.5}, "'n' is a int, which cannot hold 1.5"),
        ({"n": 2**31}, "cannot hold 2147483648"),
        ({"n": 1, "v": 1.0}, "'v' is a float2, which cannot hold 1.0"),
        ({"n": 1, "unusd": True}, "no function constant 'unusd'. Did you mean 'unused'?"),
    ],
)
def test_wrong_function_constants(constants, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        launch(CONSTANTS, constants=constants)


def test_graphics_and_the_like_are_refused_by_name_and_the_rest_of_the_file_runs():
    text = """constexpr sampler nearest(filter::nearest);
        float4 look(texture2d<float> t) { return t.sample(nearest, 0); }
        vertex float4 corner(uint id [[vertex_id]]) { return id; }
        kernel void blur(device float* out, depth2d<float, access::read> t [[texture(0)]]) {}
        kernel void trace(device float* out) { raytracing::ray r; }
        kernel void k(device float* out) { float tensor = 2, sampler = 3;
            *out = tensor < sampler; }"""
    assert launch(text) == [1]
    for name, feature, line in ("blur", "depth textures", 6), ("trace", "ray tracing", 7):
        with pytest.raises(wb.CompileError, match=f"{feature} cannot run off a Mac") as error:
            launch(text, name)
        assert error.value.line == line


@pytest.mark.parametrize(
    "header",
    [
        "#define A0 x x x x x x x x\n"
        + "".join(f"#define A{n + 1} {f'A{n} ' * 8}\n" for n in range(14))
        + "A14",
        "template <int N> struct Deep { enum { v = Deep<N + 1>::v }; };"
        "constant int v = Deep<0>::v;",
        "template <int N, class T>"
        "struct Wide : Wide<N - 1, Wide<0, T>>, Wide<N - 1, Wide<-1, T>> {};"
        "template <class T> struct Wide<0, T> {}; template <class T> struct Wide<-1, T> {};"
        "constant int v = sizeof(Wide<40, int>);",
        "constant int v = " + "(" * 300 + "1" + ")" * 300 + ";",
        "#include __FILE__",
    ],
    ids=["macros", "deep templates", "wide templates", "brackets", "includes"],
)
def test_runaway_text_is_refused(header, monkeypatch):
    monkeypatch.setattr(toolchain, "MAX_FRONT_END_SECONDS", 2)
    monkeypatch.setattr(toolchain, "MAX_OUTPUT", preprocess.MAX_EXPANDED // 4)
    with pytest.raises(wb.CompileError, match=r"without bound|without end|nested|not found"):
        run("out[0] = 1;", header)


def test_damaged_text_gives_only_compile_errors(monkeypatch):
    for module in lower, preprocess:
        monkeypatch.setattr(module, "preprocess", lambda source: ("", source.text))
    seed = (
        TOP
        + CONSTANTS
        + """
        struct S : B<1> { S(float a) constant : xy{a} {} float xy; operator float() const device; };
        typedef threadgroup float C; using D = threadgroup half; enum class E { a = 1 };
        namespace n { template <class T, int N = (1 > 2)> [[kernel]]
        void t(device T* p [[buffer(0)]],
            threadgroup bfloat* q [[threadgroup(1)]], uint3 g [[thread_position_in_grid]]) {
            threadgroup float s[4] = {0}, *r; p[0].xy = (device half*)static_cast<T>(g.zyx.xy);
        } template [[host_name("t")]] kernel decltype(t<float>) t<float>; }"""
    )
    words, rng, outcomes = re.findall(r"\w+|\S", seed), random.Random(0), set()
    for _ in range(800):
        damaged = list(words)
        for _ in range(rng.randint(1, 4)):
            at, kind = rng.randrange(len(damaged) or 1), rng.randrange(8)
            if kind == 0:
                damaged = damaged[at:] if rng.random() < 0.5 else damaged[:at]
            elif damaged and damaged[at] not in "()[]{}":
                damaged[at : at + kind % 2] = rng.choices([*words, "()", "{}", "[[]]"], k=kind % 3)
        source = Source(" ".join(damaged).replace("# include", ""), ())
        try:
            for name in lower.kernel_names(source):
                lower.lower(source, name, (("n", 1), ("unused", True))).marked()
                outcomes.add("lowered")
        except wb.WorkbenchError as error:
            outcomes.add(type(error).__name__)
    assert outcomes == {"lowered", "CompileError", "LaunchError"}


def test_marked_shifts_keep_their_meaning():
    header = """
        struct Bits { uint low : 3, high : 5; };
        template <class... T> int folded(T... v) { return (v << ...) + (... >> v); }
        template <class A, class B = array<int, 2>> struct Pair { A a; B b; };
    """
    statements = """
        int n = x[1];
        Bits bits = {5, 1};
        Pair<array<int, 1>, Pair<int>> pair = {};
        volatile uint held = 3;
        held <<= n;
        bits.high <<= n;
        out[0] = (bits.low << n) - 100, out[1] = bits.high, out[2] = held << held % 5;
        out[3] = folded(n, 1) + pair.b.a, out[4] = 1 << n + 1 << n - 1;
        out[5] = (int2(1, 2).yx << n + int2(0, 1)).y, out[6] = sizeof(uchar(n) << ulong(n));
    """
    assert run(statements, header, 7) == [-80, 4, 48, 5, 16, 8, 4]


def test_a_shift_operator_of_the_users_gets_its_count_whole():
    header = """
        struct Wide { int bits; operator int() const { return 0; } };
        Wide operator<<(Wide w, int n) { return {w.bits + n}; }
        Wide operator>>(Wide w, thread int& n) { n = w.bits; return w; }
    """
    statements = "int n; Wide w = {1}; w = w << 100; w >> n; out[0] = n; out[1] = 1u << 33;"
    assert run(statements, header, 2) == [101, 2]


def test_a_wrong_shift_is_reported_in_the_users_types():
    with pytest.raises(wb.CompileError, match=r"line 2: invalid operands .*'float' and 'unsigned"):
        run("out[0] = x[0] << i;")


def test_structs_of_every_form_compile_beside_a_derived_one():
    header = """
        struct Ahead;
        struct Odd {
            struct Inner; struct Named { int v; } named, also[2];
            enum Kind { ONE }; enum class Other : char { TWO } other; enum Late : int;
            uint : 3; unsigned char : 2; uint field : 4, : 0;
            device float *p, *q;
            alignas(16) float a __attribute__((aligned(16)));
            static constant constexpr int size = 3;
            using T = float; typedef int U; friend struct Ahead;
            template <class V> V as() const { return V(a); }
            thread Odd& operator=(float v) { a = v; return *this; }
            float operator()(int) const { return a; }
            union { int one; struct { short low, high; }; };
        };
        class Hidden { float3 v; public: float w; };
        union Either { float3 v; int n[5]; };
        struct Open { float4 first; float rest[]; };
        struct __attribute__((packed)) Tight { char c; int n; };
        template <class T, int N> struct Many { T v[N]; };
        template <class T> struct Many<T, 0> {};
        struct Last final : public Odd, Many<float2, 2> { char c; };
        inline struct Odd made(thread struct Ahead*) { return {}; }
    """
    statements = "Last v; v.a = 2; out[0] = v(0) + made(nullptr).a; out[1] = sizeof(Tight);"
    assert run(statements, header, 2) == [2, 5]


@pytest.mark.parametrize("use", ["2 * twice", "(1 > twice) + 1", "max(1, pair[0])", "3 & twice"])
def test_a_constant_is_required_through_a_global_that_only_seems_to_be_declared(use):
    text = f"""
        constant int n [[function_constant(0)]];
        constant int twice = 2 * n;
        constant int pair[] = {{n, n}};
        kernel void k(device float* out) {{ *out = {use}; }}"""
    with pytest.raises(wb.LaunchError, match="needs a value for the function constant n"):
        launch(text)


def test_what_only_clang_can_tell_is_not_passed_over_without_it(monkeypatch):
    text = "kernel void lone(device float4* out) { out[0] = float4{out[1].x}; }"
    source = source_of(text, "source", (), (), "safe")
    lower.kernel_names(source)  # The preprocessor is clang too.
    monkeypatch.setattr("workbench.msl.toolchain.zig_path", lambda: None)
    with pytest.warns(WorkbenchWarning, match="lone: its results may be wrong"):
        lower.lower(source, "lone")
