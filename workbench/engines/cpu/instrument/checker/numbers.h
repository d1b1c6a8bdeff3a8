// Operations that make a NaN or an infinity, or that wrap an integer.
#pragma once

namespace {

// Above it, e^2x is too large for a float, and a Mac's fast tanh is reported to give NaN.
constexpr float fast_tanh_limit = 44.36f;

void log_numbers(Fault fault, unsigned site, bool latest, const double (&numbers)[4]) {
  Stamp stamp = stamp_of(site, running_thread());
  Record& record = log(fault, objects[0], 0, 0, stamp, 0);
  if (latest) record.examples[0] = {group_of(stamp), 0, thread_of(stamp)};
  if (latest || record.count == 1) __builtin_memcpy(record.numbers, numbers, sizeof numbers);
}

bool is_nan(double x) { return x != x; }
bool is_infinite(double x) { return __builtin_isinf(x); }

size_t focused;  // How often the site in focus has made one.

// Whether a result that is not finite is to be replaced by 1. See nans.py.
bool is_healed(double result, double x, double y, double z, unsigned site) {
  if (is_nan(x) || is_nan(y) || is_nan(z)) return false;
  bool of_infinity = is_infinite(x) || is_infinite(y) || is_infinite(z);
  if (of_infinity && !(options.of_infinities && is_nan(result))) return false;
  if (options.of_infinities && !of_infinity) return true;
  if (poisons[site] || (site == options.focus && focused++ >= options.admitted)) return true;
  log_numbers(not_finite, site, site == options.focus, {result, x, y, z});
  return false;
}

}  // namespace
