import mlx.core as mx
import pytest

import workbench as wb
from workbench.monitor.lazy import LazyWork


def split(before, code):
    """The names of the arrays to evaluate before ``code``, and of those to evaluate after it."""
    namespace = {"mx": mx}
    exec(before, namespace)
    lazy = LazyWork(namespace, code)

    def names(arrays):
        return {name for name, value in namespace.items() if any(value is x for x in arrays)}

    inputs = names(lazy.inputs())
    exec(code, namespace)
    return inputs, names(lazy.made())


@pytest.mark.parametrize(
    ("code", "inputs", "made"),
    [
        ("z = x @ y", "xy", "xyz"),
        ("x += 1", "x", "x"),
        ("y = mx.ones(2)", "", "y"),
        ("z = double()", "x", "xz"),
        ("z = 'x'  # y", "", ""),
    ],
)
def test_only_what_the_code_reads_or_makes(code, inputs, made):
    before = "x, y, unrelated = (mx.ones((2, 2)) for _ in range(3))\ndef double(): return 2 * x"
    assert split(before, code) == (set(inputs), set(made))


def test_new_arrays_in_old_containers_and_in_results():
    namespace = {"log": [old := mx.ones(1)]}
    lazy = LazyWork(namespace)
    namespace["log"].append(new := old + 1)
    result = old * 2
    assert {id(x) for x in lazy.made({"a": result})} == {id(new), id(result)}


def test_the_words_of_a_magic_count_as_read():
    namespace = {"a": mx.ones(1), "b": mx.ones(1)}
    (found,) = LazyWork(namespace, "%%metal k -i a -o out\nout[0] = 1;").inputs()
    assert found is namespace["a"]


def test_the_buffers_that_the_code_reads():
    namespace = {"state": {"u": wb.Buffer.zeros(4)}, "other": wb.Buffer.zeros(9)}
    (found,) = LazyWork(namespace, "step(state)").buffers()
    assert found is namespace["state"]["u"]._storage()
