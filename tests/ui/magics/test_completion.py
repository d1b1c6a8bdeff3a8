import re

import pytest
from IPython.core.completer import provisionalcompleter

from workbench.msl.signature import ATTRIBUTES
from workbench.msl.toolchain import LIBRARY
from workbench.ui.magics.built_ins import built_ins
from workbench.ui.magics.inspection import explain

HEAD = "%%metal k -i values -o out -D TILE=4\n"


def completed(shell, text):
    """Each way that the text would read after a completion at its end."""
    with provisionalcompleter():
        found = list(shell.Completer.completions(text, len(text)))
    return {text[: each.start] + each.text for each in found}


@pytest.mark.parametrize(
    ("start", "endings"),
    [
        ("%%metal k --gr", ["id", "oups"]),
        ("%%metal k -i a \\\n  --no-r", ["un"]),
        ("%%metal k --device c", ["pu", "uda"]),
        ("%%metal k --dtype=bf", ["loat16"]),
        (HEAD + "uint i = thread_position_in_g", ["rid"]),
        (HEAD + "out[0] = 1-simd_su", ["m"]),
        (HEAD + "threadgroup_barrier(mem_flags::mem_t", ["exture", "hreadgroup"]),
        (HEAD + "precise::rs", ["qrt"]),
        (HEAD + "values_s", ["hape", "trides"]),
        (HEAD + "TI", ["LE"]),
        (HEAD + "float running = 0;\nrunn", ["ing"]),
        (HEAD + "isinstan", []),
        (HEAD + "prin", ["tf"]),
        (HEAD + "/* forty */ fo", ["r"]),
        (HEAD + "// simd_su", []),
        (HEAD + 'printf("simd_su', []),
        (HEAD + "float x = 1.", []),
        (HEAD + "uint2 p; p.", ["x", "y"]),
        (HEAD + "thread_position_in_grid.", ["x", "y", "z"]),
        (HEAD + "struct P { float mass; int id; }; P all[2]; all[0].", ["mass", "id"]),
        ("%%metal\nkernel void k(uint t [[buffer(0)]]) { thread_pos", []),
        ("%%metal\nkernel void k(uint t [[b", ["uffer"]),
        ("%%metal\nkernel void k(texture2d<half, access::read> t) { t.get_w", ["idth"]),
        ("%%metal\nkernel void k(texture2d<half, access::r", ["ead", "ead_write"]),
        (HEAD + "get_w", []),
        ("%%metal k --metal 4.", ["0", "1"]),
        ("%%metal\nkernel void k(uint t [[thread_index_in_s", ["imdgroup"]),
    ],
)
def test_metal_and_flags(shell, start, endings):
    assert completed(shell, start) == {start + ending for ending in endings}


def test_the_rest_of_a_word_is_neither_doubled_nor_lost(shell):
    for text, expected in [("simd_su|m(x)", "simd_sum(x)"), ("simd_su|x", "simd_sumx")]:
        offset, text = len(HEAD) + text.index("|"), HEAD + text.replace("|", "")
        with provisionalcompleter():
            (found,) = shell.Completer.completions(text, offset)
        assert text[: found.start] + found.text + text[found.end :] == HEAD + expected


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (HEAD + "simd_s|um(x)", "T simd_sum(T x)\n\nThe sum of x"),
        (HEAD + "clamp(sqrt(x), values[0], |", "T clamp(T x, T low, T high)"),
        (HEAD + "image.sample(s, |", "vec<T, 4> sample(sampler s, float2 point)"),
        (HEAD + "as_type<uint>(|", "U as_type<U>(T x)"),
        (HEAD + "thread_position_in_grid|.x", "uint3 thread_position_in_grid"),
        ("%%metal k --gr|id 4\n", "--grid EXPR\n\nThreads"),
    ],
)
def test_shift_tab(text, start):
    assert explain(text.replace("|", ""), text.index("|")).startswith(start)


def test_shift_tab_leaves_python_to_python_and_nothing_else():
    assert explain("max(", 4) is None and explain("%%metal k -i values\n", 16) is None
    assert explain(HEAD + "len", len(HEAD) + 3) == ""


def test_every_attribute_is_explained_with_its_type():
    listed = {each.declaration for each in built_ins().values() if each.kind == "property"}
    assert listed == {f"{kind} {name}" for name, kind in ATTRIBUTES.items()}


def test_python_still_completes_in_flags_and_in_other_cells(shell):
    shell.user_ns["weights"] = 1
    assert "%%metal k -i weights" in completed(shell, "%%metal k -i weig")
    assert completed(shell, "x = 1\nsimd_su") == set()


def test_every_function_on_offer_is_in_the_library():
    headers = [*LIBRARY.parents[1].rglob("*.h")]
    words = set(re.findall(r"\w+", " ".join(path.read_text() for path in headers)))
    offered = {name for name, each in built_ins().items() if each.kind == "function"}
    # Macros paste together the names of the SIMD, atomic and packing families.
    pasted = r"^simd_|^quad_|^atomic_(fetch_)?|_explicit$|^pack_float_to_|^unpack_|_to_float$"
    stems = {re.sub(pasted, "", name) for name in offered - words}
    assert {stem for stem in stems if not any(stem in word for word in words)} <= {"elem_to_loc"}
