import re

import pytest
from IPython.core.completer import provisionalcompleter

from workbench.msl.toolchain import LIBRARY
from workbench.ui.magics import completion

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
        (HEAD + "threadgroup_barrier(mem_flags::mem_t", ["hreadgroup"]),
        (HEAD + "precise::rs", ["qrt"]),
        (HEAD + "values_s", ["hape", "trides"]),
        (HEAD + "TI", ["LE"]),
        (HEAD + "float running = 0;\nrunn", ["ing"]),
        (HEAD + "isinstan", [""]),
        ("%%metal\nkernel void k(uint t [[thread_index_in_s", ["imdgroup"]),
    ],
)
def test_metal_and_flags(shell, start, endings):
    assert completed(shell, start) == {start + ending for ending in endings}


def test_python_still_completes_in_flags_and_in_other_cells(shell):
    shell.user_ns["weights"] = 1
    assert "%%metal k -i weights" in completed(shell, "%%metal k -i weig")
    assert completed(shell, "x = 1\nsimd_su") == set()


def test_every_function_on_offer_is_in_the_library():
    headers = [*LIBRARY.parents[1].rglob("*.h")]
    words = set(re.findall(r"\w+", " ".join(path.read_text() for path in headers)))
    offered = {name for name, kind in completion.BUILT_INS.items() if kind == "function"}
    # Macros paste together the names of the SIMD and atomic families.
    stems = {re.sub(r"^simd_|^atomic_(fetch_)?|_explicit$", "", name) for name in offered - words}
    assert {stem for stem in stems if not any(stem in word for word in words)} <= {"elem_to_loc"}
