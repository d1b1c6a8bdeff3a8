import pytest

from workbench.errors import CompileError
from workbench.msl import includes, tokens, toolchain


@pytest.fixture
def project(tmp_path):
    """Writes main.metal and its headers, and gives their `Source`."""
    folder = tmp_path / "my shaders é"

    def write(main, defines=(), **headers):
        folder.mkdir(exist_ok=True)
        for name, text in headers.items():
            (folder / f"{name}.h").write_text(text)
        return includes.source_of(main, str(folder / "main.metal"), defines, [], "safe")

    write.folder = folder
    return write


def seen(source):
    """The words that a preprocessor with no include path finds, each with its file and line."""
    text = toolchain.zig("clang", "-E", "-nostdinc", "-xc++", "-", stdin=includes.inline(source))
    return [f"{t.text} {t.file.rpartition('/')[2]}:{t.line}" for t in tokens.tokenize(text)]


def test_includes_are_put_in_place_and_keep_their_lines(project):
    source = project(
        'one\n#include "a.h" // why\n/*\n#include "a.h"\n*/ N\n# include "b.h"\nlast',
        (("N", "defined_"),),
        a='#pragma once\n#include "b.h"\nin_a',
        b="#pragma once\n\nin_b",
    )
    assert seen(source) == [
        "one main.metal:1",
        "in_b b.h:3",
        "in_a a.h:3",
        "defined_ main.metal:5",
        "last main.metal:7",
    ]


@pytest.mark.parametrize("header", ["#pragma once\n\nx", "#ifndef A\n#define A\nx\n#endif"])
def test_a_copy_under_a_false_condition_does_not_count(project, header):
    main = '#if 0\n#include "a.h"\n#else\ny\n#endif\nz\n#include "a.h"\n#include "a.h"'
    assert seen(project(main, a=header)) == ["y main.metal:4", "z main.metal:6", "x a.h:3"]


def test_a_header_with_no_guard_is_read_each_time(project):
    main = '#define X p\n#include "a.h"\n#undef X\n#define X q\n#include "a.h"'
    assert seen(project(main, a="X")) == ["p a.h:1", "q a.h:1"]


def test_what_a_false_condition_hides_is_no_error(project):
    main = '#ifdef NO\n#include "absent.h"\n#include "loop.h"\n#endif\nfine'
    assert seen(project(main, loop='#include "loop.h"')) == ["fine main.metal:5"]


def test_a_guard_anywhere_in_a_cycle_ends_it(project):
    source = project('#include "a.h"', a='#include "b.h"\nx', b='#pragma once\n#include "a.h"\ny')
    assert seen(source) == ["x a.h:2", "y b.h:3", "x a.h:2"]


def test_a_header_may_include_itself_on_purpose(project):
    header = '#ifndef AGAIN\n#define AGAIN\n#include "a.h"\n#else\nsecond\n#endif'
    assert seen(project('#include "a.h"', a=header)) == ["second a.h:5"]


def test_a_macro_may_name_the_file(project):
    assert seen(project("#include NAME", (("NAME", '"a.h"'),), a="x")) == ["x a.h:1"]


def test_a_cycle_is_named(project):
    with pytest.raises(CompileError, match=r"cycle: a.h -> b.h -> a.h. Put #pragma once") as caught:
        project('#include "a.h"', a='#include "b.h"', b='\n#include "a.h"')
    assert (caught.value.file, caught.value.line) == (str(project.folder / "b.h"), 2)


def test_headers_that_double_at_each_level_are_refused(project, monkeypatch):
    monkeypatch.setattr(includes, "MAX_TOTAL_BYTES", 1 << 20)
    headers = {f"h{n}": f'#include "h{n + 1}.h"\n' * 2 for n in range(40)}
    with pytest.raises(CompileError, match="includes come to more than 1 MB"):
        project('#include "h0.h"', **headers)
    guarded = {name: "#pragma once\n" + text for name, text in headers.items()}
    assert len(includes.inline(project('#include "h0.h"', **guarded))) < 50_000


def test_a_source_follows_a_nested_header(project):
    first = project('#include "a.h"', a='#include "b.h"', b="1")
    assert project('#include "a.h"') == first
    assert project('#include "a.h"', b="2") != first


def test_mlx_headers_are_always_found(project):
    text = includes.inline(project(includes.PREAMBLE))
    assert "elem_to_loc" in text
    assert '#include "' not in text
    assert "#include <metal_math>" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_are_read_however_they_were_saved(tmp_path, encoding, newline):
    path = tmp_path / "a.metal"
    path.write_text("// café\nint x;\n", encoding, newline=newline)
    assert includes.read(path) == "// café\nint x;\n"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*a.metal: No such file"),
        (b"MTLB\x01\0\0", "not Metal text"),
        (b" " * (5 << 20), "is 5.0 MB, but the most is 4 MB"),
    ],
    ids=["missing", "binary", "huge"],
)
def test_what_is_not_a_source_is_refused(tmp_path, contents, message):
    if contents:
        (tmp_path / "a.metal").write_bytes(contents)
    with pytest.raises(CompileError, match=message):
        includes.read(tmp_path / "a.metal")


@pytest.mark.parametrize(
    ("main", "beside", "is_linked"),
    [
        ("int f() { return twice(1); }", "", True),
        ("int f(int twice) { return twice; }", "", False),
        ("int twice(int n) { return n; } int f() { return twice(1); }", "", False),
        ("int f() { return twice(1); }", "kernel void other() {}", False),
    ],
)
def test_the_file_that_defines_a_headers_functions_is_linked(project, main, beside, is_linked):
    project.folder.mkdir()
    text = f'#include "a.h"\nint twice(int n) {{ return linked * n; }}\n{beside}'
    (project.folder / "a.metal").write_text(text)
    source = project(f'#include "a.h"\n{main}', a="#pragma once\nint twice(int n);")
    assert ("linked a.metal:2" in seen(source)) == is_linked
