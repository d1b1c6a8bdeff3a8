// Threads of every group meet in 256 bins, with a row of bins for each operation.
const uint i = thread_position_in_grid.x, n = threads_per_grid.x;
device atomic<T>* bin = bins + i % 256;

atomic_fetch_add_explicit(bin, x[i], memory_order_relaxed);
atomic_fetch_sub_explicit(bin + 256, x[i], memory_order_relaxed);
T seen = atomic_load_explicit(bin + 2 * 256, memory_order_relaxed);
while (!atomic_compare_exchange_weak_explicit(bin + 2 * 256, &seen, T(long(seen) + long(x[i])),
                                              memory_order_relaxed, memory_order_relaxed)) {
}
#if WHOLE
atomic_fetch_min_explicit(bin + 3 * 256, x[i], memory_order_relaxed);
atomic_fetch_max_explicit(bin + 4 * 256, x[i], memory_order_relaxed);
atomic_fetch_and_explicit(bin + 5 * 256, x[i], memory_order_relaxed);
atomic_fetch_or_explicit(bin + 6 * 256, x[i], memory_order_relaxed);
atomic_fetch_xor_explicit(bin + 7 * 256, x[i], memory_order_relaxed);
#endif

const T count = atomic_fetch_add_explicit(bins + 8 * 256, T(1), memory_order_relaxed);
const T previous = atomic_exchange_explicit(bins + 9 * 256, x[i], memory_order_relaxed);
atomic_store_explicit(old + i, count, memory_order_relaxed);
atomic_store_explicit(old + n + i, previous, memory_order_relaxed);
