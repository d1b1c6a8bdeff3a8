"""Logs in the formats of Apple's compiler and NVRTC."""

from workbench.core.launch import Source
from workbench.msl.diagnostics import compile_error

BODY = "uint i = thread_position_in_grid.x;\n  out[i] = 0.5f * x[i];"
SOURCE = Source("bfloat16_t* x [[buffer(0)]]", (("source", BODY),), preamble=True)
FAILED = "[metal::Device] Unable to build metal library from source\n"
NARROWING = "error: assigning to 'bfloat16_t' (aka 'bfloat') from incompatible type 'float'\n"


def test_apples_error_gets_the_same_report_as_ours():
    log = (
        f"{FAILED}source:1:6: warning: unused variable 'j' [-Wunused-variable]\nuint j;\n     ^\n"
        f"source:2:12: {NARROWING}  out[i] = 0.5f * x[i];\n           ^~~~~~~~~~~\n"
    )
    assert str(compile_error(log, SOURCE)) == (
        "source, line 2: cannot assign a float to a bfloat\n"
        "  2 |   out[i] = 0.5f * x[i];\n"
        "    |            ^~~~~~~~~~~\n"
        "Metal does not narrow to bfloat by itself. Write T(0.5f * x[i])."
    )


def test_an_error_inside_the_preamble_is_blamed_on_the_line_that_called_it():
    inside = f"{FAILED}mlx/backend/metal/kernels/utils.h:459:10: {NARROWING}"
    error = compile_error(inside + "source:2:3: note: in instantiation requested here\n", SOURCE)
    assert (error.file, error.line) == ("source", 2)
    error = compile_error(inside, SOURCE)
    assert (error.file, error.line, error.log) == (None, None, inside)


def test_an_error_may_have_no_place():
    error = compile_error(f"{FAILED}error: invalid value 'metal4.0' in '-std=metal4.0'", SOURCE)
    assert (error.line, str(error)) == (None, "invalid value 'metal4.0' in '-std=metal4.0'")


def test_nvrtcs_error():
    log = (
        'source(2): error: identifier "x" is undefined\n  out[i] = 0.5f * x[i];\n' + " " * 18 + "^"
    )
    error = compile_error(log, SOURCE)
    assert error.excerpt.endswith("|                   ^")
    assert "list it with -i" in error.hint
