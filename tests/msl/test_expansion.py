import pytest

from workbench.errors import CompileError
from workbench.msl import expansion, toolchain
from workbench.msl.expansion import evaluate, expand, rewrite
from workbench.msl.tokens import tokenize

MACROS = r"""
#define EMPTY
#define N 4 // a comment
#define TWICE(x) ((x) + (x))
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define TEXT(x) #x
#define SELF SELF + 1
#define CALL(f, ...) f(0, ##__VA_ARGS__)
#define NAMED(rest...) { rest }
#define LATE TWICE
#define SPACED (x)
#define EACH(X) X(a, 0) \
    X(b, N)
#define FIELD(name, n) device float* name [[buffer(n)]],
TWICE(TWICE(N)) JOIN(v, N) JOIN_(v, N) JOIN_(, x) JOIN_(x, ) TEXT(abc) SELF EMPTY SPACED
CALL(g) CALL(g, 1, (2, 3)) NAMED(1, 2) LATE(7) TWICE EACH(FIELD) "N" /* N */
#if defined(N) && N * 2 > 7 && !defined MISSING && (-7 / 2 == -3) && 010 == 0x8u
yes
#  if MISSING || 0
no
#  elif N == 4 ? 1 : 0
second
#  else
no
#  endif
#elif 1
no
#endif
#undef N
#ifndef N
N
#endif
#if 0
#define TWICE no
#else
TWICE(1)
#endif
"""


def test_words_match_a_real_preprocessor():
    real = toolchain.zig("clang", "-E", "-P", "-x", "c++", "-", stdin=MACROS)
    assert [word.text for word in expand(MACROS)] == [token.text for token in tokenize(real)]


def test_only_the_calls_that_hold_an_edit_are_written_out():
    text = "#define PAIR(a, b) a; b;\nPAIR(one,\n  two)\nPAIR(three, four)"
    new = rewrite(text, expand(text), {2: "2"})
    assert new == "#define PAIR(a, b) a; b;\n one ; 2 ; \n\nPAIR(three, four)"


@pytest.mark.parametrize("words", [[], ["x"], ["1", "+"], ["1.5"], ["("] * 5000])
def test_what_is_no_number_has_no_value(words):
    assert evaluate(words) is None


def test_a_runaway_macro_is_refused(monkeypatch):
    monkeypatch.setattr(expansion, "MAX_WORDS", 1000)
    text = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40)) + "M40"
    with pytest.raises(CompileError, match="expand to more than 1,000 tokens"):
        expand(text)
