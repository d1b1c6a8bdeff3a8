// Moves the operands and results of a table of expressions, one component at a time.

template <typename V, int N, typename T>
enable_if_t<N == 1, V> load(const device T* from, uint i) {
  return V(from[i]);
}

template <typename V, int N, typename T>
enable_if_t<(N > 1), V> load(const device T* from, uint i) {
  V value;
  for (int k = 0; k < N; k++) value[k] = from[i * N + k];
  return value;
}

template <int N>
struct Put {
  template <typename Out, typename V>
  static void at(device Out* to, V value) {
    for (int k = 0; k < N; k++) to[k] = Out(value[k]);
  }
};

template <>
struct Put<1> {
  template <typename Out, typename V>
  static void at(device Out* to, V value) {
    *to = Out(value);
  }
};
