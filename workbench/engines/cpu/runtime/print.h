// printf. A kernel that prints runs on one of the host's threads, so nothing here needs a lock.
#pragma once

namespace {

bool is_among(char c, const char* set) {
  for (; *set; ++set) {
    if (*set == c) return true;
  }
  return false;
}

// Writes one conversion, and returns where the format goes on. Only what is known reaches snprintf.
const char* convert(const char* format, unsigned long argument, char kind, char*& out, char* end) {
  char spec[24] = "%";
  unsigned length = 1, bits = 32;
  for (; is_among(*format, "-+ #.0123456789"); ++format) {
    if (length < 8) spec[length++] = *format;
  }
  for (; is_among(*format, "hlzjtL"); ++format) bits = *format == 'h' ? bits / 2 : 64;
  char letter = *format;
  // Where C would print nonsense or crash, a number still shows its value.
  if (kind == 'g' && is_among(letter, "diuoxXcps")) letter = 'g';
  if (kind == 'd' && letter == 's') letter = 'd', bits = 64;
  if (kind == 'd' && is_among(letter, "aAeEfFgG")) {
    argument = __builtin_bit_cast(unsigned long, double(long(argument)));
  }
  int written;
  if (is_among(letter, "diuoxX")) {
    unsigned spare = 64 - (bits < 8 ? 8 : bits);
    argument <<= spare;
    argument = is_among(letter, "di") ? long(argument) >> spare : argument >> spare;
    spec[length] = 'l', spec[length + 1] = letter;
    written = snprintf(out, end - out, spec, argument);
  } else if (is_among(letter, "aAeEfFgG")) {
    spec[length] = letter;
    written = snprintf(out, end - out, spec, __builtin_bit_cast(double, argument));
  } else if (is_among(letter, "cps")) {
    spec[length] = letter;
    written = snprintf(out, end - out, spec, argument);
  } else {
    written = snprintf(out, end - out, "%%%c", letter ? letter : ' ');
  }
  if (written > 0) out += written < end - out ? written : end - out - 1;
  return letter ? format + 1 : format;
}

// A record is the thread's position in the grid, a colon, the text, and a zero byte.
void print(Fiber* self, const char* format, const unsigned long* arguments, unsigned count) {
  constexpr unsigned longest = 1024;
  if (report->printed + longest > sizeof report->text) return void(++report->dropped);
  char *out = report->text + report->printed, *end = out + longest;
  const Place& place = self->place;
  for (int d = 0; d < 3; ++d) {
    unsigned position = place.group[d] * place.threadgroup[d] + place.thread[d];
    out += snprintf(out, end - out, d < 2 ? "%u " : "%u:", position);
  }
  for (unsigned used = 0; *format && out < end - 1;) {
    char c = *format++;
    if (c == '%' && *format != '%' && used < count) {
      format = convert(format, arguments[used], arguments[count + used], out, end);
      ++used;
    } else {
      *out++ = c;
      format += c == '%' && *format == '%';
    }
  }
  *out++ = 0;
  report->printed = out - report->text;
}

}  // namespace
