// The ways to run `__wb_entry`. The passes keep one of them.

// lockstep/ gives these their values. A field is a word of the thread's `Place`.
extern "C" unsigned __wb_field(unsigned number);
extern "C" void* __wb_threadgroup(unsigned number);

namespace __wb::cpu {

// Each buffer is a parameter, so that the compiler can be told that no two overlap.
template <class... Pointer>
__attribute__((noinline, nodebug)) void each_thread(const Group& group,
                                                    Pointer __restrict... pointers) {
  __wb_takes_buffers();
  void* const buffers[] = {pointers..., nullptr};
  Place place = group.place;
  const unsigned width = place.group_size[0], height = place.group_size[1];
  for (unsigned z = 0; z < place.group_size[2]; ++z) {
    for (unsigned y = 0; y < height; ++y) {
      for (unsigned x = 0; x < width; ++x) {
        place.thread[0] = x, place.thread[1] = y, place.thread[2] = z;
        place.index = (z * height + y) * width + x;
        __wb_entry::run(place, buffers, group.threadgroups);
      }
    }
  }
}

template <int... i>
__WB_INLINE void spread(const Group& group, entry::Indices<i...>) {
  each_thread(group, group.buffers[i]...);
}

// One thread, which the loops pass makes into a whole group.
template <int... i>
__WB_INLINE void one_thread(const Group& group, entry::Indices<i...>) {
  void* const buffers[] = {__wb_buffer(i)..., nullptr};
  Place place = group.place;
  auto fix = [&](unsigned axis, unsigned position) __attribute__((nodebug)) {
    if (__wb_sizes[axis]) place.threadgroup[axis] = place.group_size[axis] = __wb_sizes[axis];
    place.thread[axis] = __wb_sizes[axis] == 1 ? 0 : position;
  };
  fix(0, __wb_position(0)), fix(1, __wb_position(1)), fix(2, __wb_position(2));
  place.index = __wb_index();
  __wb_entry::run(place, buffers, group.threadgroups);
}

// One thread, which lockstep/ follows and nothing runs.
template <int... i, int... j, int... k>
__WB_INLINE void simulated(entry::Indices<i...>, entry::Indices<j...>, entry::Indices<k...>) {
  void* const buffers[] = {__wb_buffer(i)..., nullptr};
  void* const threadgroups[] = {__wb_threadgroup(j)..., nullptr};
  __wb_entry::run(Place{__wb_field(k)...}, buffers, threadgroups);
}

}  // namespace __wb::cpu

extern "C" {

auto __wb_reflection = __wb_entry::reflection;

__attribute__((nodebug)) void __wb_group(__wb::Group* group) {
  __wb::cpu::spread(*group, __wb::entry::Count<__wb_entry::buffer_count>::type());
}

__attribute__((nodebug)) void __wb_thread(__wb::Fiber* self) {
  __wb_entry::run(self->place, self->group->buffers, self->group->threadgroups);
}

__attribute__((nodebug)) void __wb_one(const __wb::Group& group) {
  __wb::cpu::one_thread(group, __wb::entry::Count<__wb_entry::buffer_count>::type());
}

__attribute__((nodebug)) void __wb_simulated() {
  __wb::cpu::simulated(__wb::entry::Count<__wb_entry::buffer_count>::type(),
                       __wb::entry::Count<__wb_entry::threadgroup_count>::type(),
                       __wb::entry::Count<sizeof(__wb::Place) / sizeof(unsigned)>::type());
}

}  // extern "C"
