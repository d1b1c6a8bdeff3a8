"""Metal that Apple's compiler accepts, and that takes more than erasing its address spaces.

Each sample is a file with a kernel `k(device float* out)`, and what one thread leaves in `out`.
"""

TOP = "#include <metal_stdlib>\nusing namespace metal;\n"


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
