// A SIMD call covers the lanes that are active at it.

// One bit for each of those lanes.
#define ACTIVE simd_sum(1u << lane)
#define ALL 0xffffffffu
#define EVEN 0x55555555u
#define ODD 0xaaaaaaaau

uint active_in_helper(uint lane) { return ACTIVE; }

uint active_past_return(uint lane, uint first) {
  if (lane < first) return 0;
  return active_in_helper(lane);
}

uint sum_of_counts(uint rounds) {
  uint total = 0;
  for (uint k = 0; k < rounds; k++) total += simd_sum(1u);
  return total;
}

uint lanes_alike(uint value) {
  while (true) {
    if (simd_broadcast_first(value) == value) return simd_sum(1u);
  }
}

// case: a round for each value; 32 threads in groups of 32
SAME(lanes_alike(lane % 4), 8);

// case: branches; 128 threads in groups of 64
SAME(ACTIVE, ALL);
if (lane % 2) {
  SAME(ACTIVE, ODD);
  if (lane < 8) {
    SAME(ACTIVE, 0xaa);
    SAME(simd_broadcast_first(lane), 1);
  }
  SAME(ACTIVE, ODD);
} else {
  SAME(simd_max(lane), 30);
  SAME(simd_prefix_exclusive_sum(1), lane / 2);
}
SAME(ACTIVE, ALL);
switch (lane % 4) {
  case 0:
    SAME(ACTIVE, 0x11111111);
    break;
  case 1:
  case 2:
    SAME(simd_or(1u << lane), 0x66666666);
    break;
}
SAME(ACTIVE, ALL);
SAME(lane < 4 ? simd_sum(lane) : simd_min(lane), lane < 4 ? 6 : 4);
SAME(lane >= 16 && simd_all(lane >= 16), lane >= 16);
// The same condition twice, with a call between them that every lane makes.
uint value = lane;
if (lane < 5) value = simd_sum(value);
const uint between = simd_sum(value);
if (lane < 5) value = simd_max(between);
SAME(value, lane < 5 ? 536 : lane);
if (t >= 32) {
  SAME(simd_sum(t), 1520);
}
if (simd_is_first()) {
  SAME(ACTIVE, 1);
}

// case: helper functions; 64 threads in groups of 64
if (lane % 2 == 0) {
  SAME(active_in_helper(lane), EVEN);
}
SAME(active_in_helper(lane), ALL);
if (lane < 12) {
  SAME(active_in_helper(lane), 0xfff);
} else {
  SAME(active_past_return(lane, 16), lane < 16 ? 0 : 0xffff0000);
}
SAME(active_past_return(lane, 4), lane < 4 ? 0 : 0xfffffff0);
SAME(ACTIVE, ALL);
// Lanes with n rounds see 24, then 16, then 8 lanes.
SAME(sum_of_counts(lane % 4), (lane % 4) * (28 - 4 * (lane % 4)));
SAME(ACTIVE, ALL);

// case: loops; 64 threads in groups of 32
uint last = 0;
for (uint k = 0; k <= lane; k++) last = ACTIVE;
SAME(last, ALL << lane);
SAME(ACTIVE, ALL);
uint total = 0;
for (uint k = lane; k < uint(x[40]); k += 32) total += simd_sum(1u);
SAME(total, lane < 8 ? 40 : 32);
// Lanes that skip a call in one round are back for the next.
uint skipped = 0, joined = 0;
for (uint k = 0; k < uint(x[4]); k++) {
  joined += simd_sum(1u);
  if (lane % 4 == k) continue;
  skipped += simd_sum(1u);
}
SAME(joined, 128);
SAME(skipped, 72);
// Lanes at one call in different rounds do not meet.
uint alone = 0;
for (uint k = 0; k < uint(x[2]); k++) {
  if (lane % 2 == k) alone = ACTIVE;
}
SAME(alone, lane % 2 ? ODD : EVEN);
uint rounds = 0;
while (true) {
  if (simd_min(lane) == lane) break;
  rounds++;
}
SAME(rounds, lane);
SAME(ACTIVE, ALL);
uint inner = 0, outer = 0;
for (uint a = 0; a < uint(x[3]); a++) {
  for (uint b = 0; b < lane % 2 + 1; b++) inner += simd_sum(1u);
  outer += simd_sum(1u);
}
SAME(inner, lane % 2 ? 144 : 96);
SAME(outer, 96);
uint left = lane % 5, votes = 0;
do {
  votes++;
  left -= left > 0;
} while (simd_any(left > 0));
SAME(votes, 4);

// case: returns and partial groups; 90 threads in groups of 48
// The SIMD groups have 32, 16, 32 and 10 lanes.
const uint present = t < 32 ? ALL : i < 48 ? 0xffff : 0x3ff;
SAME(ACTIVE, present);
SAME(simd_max(-1.0f - lane), -1);
SAME(simd_min(5.0f + lane), 5);
if (lane < 2) return;
SAME(ACTIVE, present & ~3u);
SAME(simd_is_first(), lane == 2);
for (uint k = 0; k < uint(x[3]); k++) {
  if (lane == 4 + k) return;
  scratch[i] = simd_sum(1.0f);
}
SAME(scratch[i], popcount(present) - 5);
SAME(ACTIVE, present & ~0x73u);
