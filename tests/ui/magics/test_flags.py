import random

import mlx.core as mx
import pytest

from workbench.calls.options import NAMES
from workbench.errors import LaunchError
from workbench.ui.magics import flags


@pytest.mark.parametrize(
    "text",
    [
        "add -i a b -o out",
        "add -i a,b -o out",
        "add -o out -i a, b",
        "  add\t-i a -i b  -o=out\r",
        "add --inputs=a,b --Outputs out  # don't -o this",
        "--atomic add -i a b -o out",
    ],
)
def test_ways_to_write_the_same_line(text):
    line = flags.parse(text)
    assert (line.name, line.inputs, line.outputs) == ("add", [("", "a"), ("", "b")], ["out"])


@pytest.mark.parametrize(
    "expression",
    [
        "a - b",
        "-a",
        "a -b",
        "n -1",
        "-index + 1",
        "a -Total",
        "(n -i, 2)",
        "n // 2, m - 1",
        "{n}",
        "{'out': (2, 3)}",
        "f(x, axis=-1) == 2",
        "'#define A 1 --grid -o'",
        r'"a \" -i"',
    ],
)
def test_an_expression_arrives_whole_wherever_it_is(expression):
    parts = [f"--ref {expression}", "-i a b", "-o out", "--check", "-DN=4", "--grid=n - 1"]
    for seed in range(8):
        random.Random(seed).shuffle(parts)
        line = flags.parse("k " + " ".join(parts))
        assert (line.given["--ref"], line.given["--grid"]) == (expression, "n - 1")
        assert line.pairs == {"-D": {"N": "4"}} and len(line.inputs) == 2


def test_defines_and_templates():
    line = flags.parse("k -D A=n - 1 B = f(x=2), C=a==b -D FAST -DM=-3 -T half -T N=4")
    assert line.pairs == {
        "-D": {"A": "n - 1", "B": "f(x=2)", "C": "a==b", "FAST": "1", "M": "-3"},
        "-T": {"T": "half", "N": "4"},
    }


def test_inputs_may_be_expressions():
    assert flags.parse("-i x=a[:, 0], -2.0 n = len(a)").inputs == [
        ("x", "a[:, 0]"),
        ("", "-2.0"),
        ("n", "len(a)"),
    ]


def test_every_launch_option_has_a_flag():
    assert {"--" + name.replace("_", "-") for name in NAMES} <= flags.FLAGS.keys()
    assert "--threadgroup-memory" in flags.parse("--threadgroup_memory 64").given


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k --gird 4", "unknown flag '--gird'. Did you mean '--grid'?"),
        ("k -o out -grid 4", "unknown flag '-grid'. Did you mean '--grid'?"),
        ("k -i a -grid 4", "unknown flag '-grid'. Did you mean '--grid'?"),
        ("k -i a -O out", "unknown flag '-O'. Did you mean '-o'?"),
        ("k -z", "unknown flag '-z'. `%%metal?` lists the flags."),
        ("k --grid -o out", "--grid needs a value"),
        ("k -D N=", "-D N= needs a value."),
        ("k --check yes", "--check takes no value, but 'yes' follows it."),
        ("k --grid 1 --grid 2", "--grid is given twice."),
        ("k a b", "a cell has one name, not 'k a b'."),
        ("my-kernel", "'my-kernel' cannot be the name of a Python variable."),
        ("k -o lambda", "'lambda' cannot be the name of a Python variable."),
        ("k --flops 2", "--flops has no effect without --bench."),
        ("k --shape (2, 3 -o out", "a bracket or quote is not closed in: (2, 3 -o out"),
    ],
)
def test_a_bad_line_names_the_fault(text, message):
    with pytest.raises(LaunchError) as caught:
        flags.parse(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        ("--device", "cuda:1", "cuda:1"),
        ("--device", "cpu", "cpu"),
        ("--device", "where", "metal"),
        ("--dtype", "float16", "float16"),
        ("--dtype", "cpu.dtype", mx.int32),
        ("-T", "bfloat16", mx.bfloat16),
        ("-T", "true", True),
        ("-T", "half", 8),
        ("-D", "1e-5f", "1e-5f"),
        ("--grid", "[half * k for k in (1, 2)]", [8, 16]),
    ],
)
def test_bare_words_and_variables(flag, text, value):
    assert flags.evaluate(flag, text, {"cpu": mx.array(1), "where": "metal", "half": 8}) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht * 2", "--grid: there is no variable 'widht'. Did you mean 'width'?"),
        ("width / 0", "--grid width / 0 raised ZeroDivisionError: division by zero"),
        ("$width", "--grid $width: this is not a Python expression (invalid syntax)."),
    ],
)
def test_a_bad_expression_names_its_flag(text, message):
    with pytest.raises(LaunchError) as caught:
        flags.evaluate("--grid", text, {"width": 4})
    assert str(caught.value) == message


def test_any_line_parses_or_is_refused_by_name():
    pieces = [*flags.FLAGS, *"ab =,([{'\"#\\-)é", " ", " ", "N=1", "--"]
    generator, outcomes = random.Random(0), set()
    for _ in range(3000):
        try:
            outcomes.add(type(flags.parse("".join(generator.choices(pieces, k=6)))))
        except LaunchError:
            outcomes.add(LaunchError)
    assert outcomes == {flags.Line, LaunchError}
