import random

import pytest

from workbench.msl.tokens import declares, identifiers, is_whole_file, line_mark, tokenize


def test_comments_and_strings_hide_what_is_in_them():
    text = 'a /* b */ "c // \\" d" // e \\\n f\n#define g(h) i // j\n\'"\' k R"x(l)")x"'
    assert identifiers(text) == {"a", "define", "g", "h", "i", "k"}


def test_numbers_are_one_token():
    assert [t.text for t in tokenize("1.5e-3f+0x1p+2-1'000u.5h")] == [
        *("1.5e-3f", "+", "0x1p+2", "-", "1'000u.5h")
    ]


@pytest.mark.parametrize("name", ["source", 'a "b"\\c.metal', "/é ü/x.h"])
def test_tokens_follow_line_marks(name):
    tokens = tokenize(f"a\n{line_mark(40, name)}\nb /*\n*/ c\r\nd")
    assert [(t.file, t.line) for t in tokens] == [("source", 1), *((name, n) for n in (40, 41, 42))]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("kernel void f() {}", True),
        ("[[ kernel ]] void f() {}", True),
        ("[[kernel, max_total_threads_per_threadgroup(64)]] void f() {}", True),
        ("#define MAKE(n) kernel void n() {}\nMAKE(f)", True),
        ('instantiate_kernel("f", f, float)', True),
        ("// kernel void\nout[0] = 1;", False),
        ("out[i] = x[y[0]] * kernel_size;", False),
    ],
)
def test_a_whole_file_is_told_from_a_body(text, whole):
    assert is_whole_file(text) is whole


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("using T = float;", True),
        ("typedef half T;", True),
        ("#define T 4", True),
        ("int N = 2, T = 3;", True),
        ("template <typename T> T twice(T x);", False),
        ("const T x = T(1); device T* p;", False),
    ],
)
def test_declarations_of_a_name(text, declared):
    assert declares(text, "T") is declared


def test_a_coarse_reading_finds_the_same_directives():
    pieces = [*"\n\n\n ##/*\"'\\R(x1", "#if", "1'0", 'R"(', ')"', "/*", "*/", "//", "a" * 150]
    draw = random.Random(0)
    for _ in range(2000):
        text = "".join(draw.choices(pieces, k=25))
        fine, coarse = (
            [token for token in tokenize(text, coarse=coarse) if token.kind == "directive"]
            for coarse in (False, True)
        )
        assert fine == coarse, text
