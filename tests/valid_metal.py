"""Metal that Apple's compiler accepts, and that takes more than erasing its address spaces.

Each sample is a file with a kernel `k(device float* out)`, and what one thread leaves in `out`.
"""

import numpy as np

import workbench as wb

TOP = "#include <metal_stdlib>\nusing namespace metal;\n"


def result_of(name):
    text, want = SAMPLES[name]
    wb.compile(TOP + text).k(out := np.zeros(len(want), np.float32), grid=1)
    return out.tolist()


def kernel(statements, header=""):
    return f"{header}\nkernel void k(device float* out) {{ {statements} }}"


SAMPLES = {
    "an instantiation by its whole name": (
        """
        namespace ops { namespace metal {
          template <class T> using same = T;
          template <class T> ::metal::enable_if_t<::metal::is_floating_point_v<T>, T> two() {
            return 2;
          }
          template <class T> kernel void f(device same<T>* out, uint i [[thread_position_in_grid]]);
          template <class T>
          kernel void f(device same<T>* out, uint i [[thread_position_in_grid]]) {
            typename ::metal::conditional<(sizeof(T) > 1 && true), T, int>::type v = two<T>();
            threadgroup ::ops::metal::same<T> s[1];
            s[i] = v; out[i] = s[0] > ::metal::abs(-1) ? v : 0;
          }
        }}
        namespace other { template <class T> kernel void f(device T* a, device T* b) { *a = 9; } }
        template [[host_name("k")]] kernel void ::
            ops::metal::f<float>(device ::ops::metal::same<float>* out, uint i);
        template [[host_name("l")]] kernel void other::f<float>(device float*, device float*);""",
        [2],
    ),
    "kernel templates of one name": (
        """
        template <class T> kernel void f(device T* out, uint i [[thread_position_in_grid]]) {
          *out = 2 + i;
        }
        template <class T, int N> kernel void f(device T* out, uint n [[threads_per_grid]]) {}
        template [[host_name("k")]] kernel void ::f<float>(device float*, uint);""",
        [2],
    ),
    "swizzles in a macro's brackets": (
        kernel("""
        float4 v = 0; float2 w = float2(1, 2); int n = 0;
        if (out[0] > 0) n = 9; else (v.xy) = w;
        do (v.xy) += w; while (0);
        ((v).zw).y = 5; ++((v.zw).yx).y; (v.xy)[0] *= 3;
        if (all(v.xy > 0)) ++n;
        for (int c = 0; c < 4; ++c) out[c] = v[c];
        out[4] = n;"""),
        [6, 4, 1, 5, 1],
    ),
    "variables named as types that need a Mac": (
        kernel(
            """
            int tensor = 1, n = 3, texture2d_size = 2; Holder h = {1};
            out[0] = tensor < n && n > 0; out[1] = texture2d_size < n && n > 2;
            out[2] = h.imageblock < n && n > 1; out[3] = raytracing::depth + made(4);""",
            """
            struct Holder { int imageblock; };
            namespace raytracing { constant int depth = 2; }
            template <class sampler> sampler made(sampler v) { sampler copy = v; return copy; }""",
        ),
        [1, 1, 1, 6],
    ),
    "comparisons among template arguments": (
        kernel(
            """
            constexpr int local = 9;
            threadgroup conditional_t<N < 8, float, half> a[32], b[2];
            threadgroup conditional_t<local < 8 && sizes::M < 2, float, half> c[4];
            conditional_t<Size<3>::value < LAST || N < 0, char, long> threadgroup d;
            int vec = N; out[4] = vec < 8;
            a[0] = b[0] = c[0] = d = 1;
            out[0] = sizeof(a); out[1] = sizeof(b); out[2] = sizeof(c); out[3] = sizeof(d);
            out[5] = f<2>(a[0], 2.0f);""",
            """
            constant constexpr int N = 4;
            namespace sizes { constant constexpr int M = 1; }
            enum { FIRST = 3, LAST };
            template <int V> struct Size : integral_constant<int, V> {};
            template <int W> constant constexpr bool few = W < 3;
            template <int W>
            float f(conditional_t<W < 3 && few<W>, float, int> p, vec<float, W> q) {
              return p + q.y;
            }""",
        ),
        [128, 8, 8, 1, 1, 3],
    ),
    "unknown attributes, lists and target conditionals": (
        """
        #include <TargetConditionals.h>
        #include <metal_initializer_list>
        float total(initializer_list<float> all) {
          float sum = 0;
          for (float v : all) sum += v;
          return sum + all.size();
        }
        kernel void k(device float* out [[buffer(0), access(write)]],
                      uint i [[thread_position_in_grid, note("x")]]) {
          out[i] = total({1, 2, 4}) + total({});
          for (int n : {1, 2}) out[1] += n;
        #if TARGET_OS_OSX && !TARGET_OS_SIMULATOR
          out[2] = 1;
        #endif
        }""",
        [10, 3, 1],
    ),
    "threadgroup parameters that nothing uses": (
        """
        template <bool staged> float twice(float v, threadgroup float* s) {
          if (staged) { s[0] = v; v = s[1]; }
          return 2 * v;
        }
        kernel void k(device float* out, threadgroup float* s [[threadgroup(0)]],
                      threadgroup char* [[threadgroup(1)]]) {
          (void)s; out[0] = twice<false>(3, s);
        }""",
        [6],
    ),
    "one scalar in braces": (
        kernel(
            """
            float n = 2; float4 a = {1}, b{n}, c, rows[2] = {{5}, {6}}; c = {n + 1};
            Box box = {{7}, {8}}; float plain{n};
            out[0] = total(a); out[1] = total(b); out[2] = total(c); out[3] = total(float4{4});
            out[4] = total(rows[0] + rows[1]); out[5] = total(box.v) + box.n; out[6] = total({9});
            out[7] = total(made<float4>()) + made<float>(); out[8] = total(fixed) + plain;
            out[9] = total(float4{a}) + total(Filled{2}.v) + total(float4(1));""",
            """
            struct Box { float4 v; int n; };
            struct Filled { float4 v; Filled(float4 v) : v{v} {} };
            enum Only { ONE };
            constant float4 fixed = {3};
            float total(float4 v) { return v.x + v.y + v.z + v.w; }
            template <class T> T made() { return {10}; }""",
        ),
        [1, 2, 3, 4, 11, 15, 9, 20, 5, 13],
    ),
    "braces as an argument": (
        kernel("""
        float2 v = float2(-1, 4); packed_float3 p = float3(1, 2, 3);
        out[0] = max(v, {0, 1}).x; out[1] = metal::clamp(v.yx, {0, 0}, {1.5, 1}).x;
        out[2] = dot({1, 0, 2}, p); out[3] = mix(v, {0, 12}, float2(0.5)).y;
        out[4] = step(0.5, min(v, {1, 1})).y;"""),
        [0, 1.5, 7, 8, 1],
    ),
    "a packed and a plain vector in a choice": (
        kernel(
            """
            packed_float3 p = float3(1, 2, 3), q = p; float3 v = 9; Point s[1] = {{p, p}};
            bool yes = out[0] == 0;
            out[0] = (yes ? p : v).y; out[1] = length_squared(!yes ? v + 1 : s[0].at);
            float3 w = !yes ? v : yes ? s->other : 2 * v; out[2] = w.z;
            (yes ? p : q) = v; thread packed_float3& r = yes ? p : q; r.x = 4;
            thread packed_float3* at = yes ? &p : 0; out[3] = at->x + (yes ? p.y : 0);""",
            "using Stored = packed_float3; struct Point { packed_float3 at; Stored other; };",
        ),
        [2, 14, 3, 13],
    ),
    "volatile vectors": (
        kernel("""
        threadgroup int4 s[1]; volatile threadgroup int4* p = s;
        p[0] = int4(1, 2, 3, 4); p[0] *= 3; p[0] -= p[0].xxxx; p->zw = p->wz; p[0].xy += 1;
        p[0] <<= 1; p[0]++;
        for (int c = 0; c < 4; ++c) out[c] = p[0][c];"""),
        [3, 9, 19, 13],
    ),
    "bit-fields named like swizzles": (
        kernel(
            """
            Bits b = {1, 2}; thread Bits* p = &b; uint4 v = uint4(1, 2, 3, 4);
            b.xy += 8; p->rgb = v.xy.y + b.xy; v.rgb = b.rgb; ++p->xy;
            out[0] = b.xy; out[1] = b.rgb; out[2] = v.rgb.z;""",
            "struct Bits { uint xy : 3, rgb : 5; };",
        ),
        [2, 3, 3],
    ),
    "thread attributes on globals and members": (
        """
        uint3 position [[thread_position_in_grid]];
        namespace ids { const uint width [[threads_per_simdgroup]]; }
        struct Where {
          uint count [[threads_per_grid]]; ushort lane [[thread_index_in_simdgroup]];
        };
        uint slot(void) { return position.xy.x; }
        struct Writer {
          device float* to;
          template <int N> void put(float v, int step = 1) { to[slot() + N * step] = v; }
        };
        uint own(uint position) { return position + 1; }
        template <class T> kernel void f(device T* out, Where where) {
          Writer{out}.put<0>(ids::width); Writer{out}.put<1>(where.count + where.lane + own(2));
        }
        template [[host_name("k")]] kernel void f<float>(device float*, Where);""",
        [32, 4],
    ),
    "traits that compare address spaces": (
        kernel(
            """
            threadgroup float s[1];
            out[0] = is_same_v<device float*, thread float*>;
            out[1] = metal::is_same<Global, device float*>::value;
            out[2] = is_same<Global, threadgroup float*>::value;
            out[3] = is_global(&s[0]); out[4] = Kind<device float*>::value;
            out[5] = alike(out, &s[0]); out[6] = is_same_v<device float, threadgroup float>;
            out[7] = is_same_v<remove_addrspace_t<device float>*, thread float*>;
            out[8] = is_same_v<decay_t<decltype(out[0])>, decay_t<decltype(s[0])>>;""",
            """
            using Global = device float*;
            template <class P> bool is_global(P) { return is_same_v<P, device float*>; }
            template <class P, class Q> bool alike(P, Q) { return is_same_v<P, Q>; }
            template <class P> struct Kind : integral_constant<int, 1> {};
            template <class T> struct Kind<device T*> : integral_constant<int, 2> {};""",
        ),
        [0, 1, 0, 0, 2, 0, 0, 1, 1],
    ),
    "a plain kernel beside tensor operations": (
        kernel(
            "float product = 2; out[0] = product;",
            """
            #include <metal_tensor>
            #include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>
            using namespace mpp::tensor_ops;
            using metal::tensor;
            using Sizes = dextents<int, 2>;
            constant constexpr auto shape = matmul2d_descriptor(64, 32, 0);
            Sizes square(int n) { return Sizes(n, n); }
            kernel void product(device half* p) {
              auto a = tensor(p, square(8));
              matmul2d<shape, execution_simdgroups<4>> operation;
            }""",
        ),
        [2],
    ),
}
