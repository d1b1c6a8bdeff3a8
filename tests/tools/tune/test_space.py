import itertools

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.tools.tune.space import Space


def test_each_name_goes_to_its_option_and_functions_see_the_configuration():
    space = Space({"threadgroup": [[8, 4]], "T": [mx.float16], "FAST": [True], "N": np.array([3])})
    given = {
        "template": [("T", mx.float32), ("U", 1)],
        "constants": {"FAST": False},
        "defines": {"TWICE": lambda N: 2 * N},
        "dtype": np.float32,
        "threadgroup": 1,
        "groups": lambda config: config["threadgroup"][0] * config["N"],
    }
    assert space.options(space.config(space.points[0]), given) == {
        "template": {"T": mx.float16, "U": 1},
        "constants": {"FAST": True},
        "defines": {"TWICE": 6, "N": 3},
        "dtype": np.float32,
        "threadgroup": (8, 4),
        "groups": 24,
    }


def test_constraints_in_both_forms():
    space = Space({"A": range(4), "B": {2, 1}}, [lambda c: c["A"] > 0, lambda B, A: A % B == 0])
    assert [tuple(space.config(p).values()) for p in space.points] == [
        (1, 1),
        (2, 1),
        (2, 2),
        (3, 1),
    ]
    assert space.point({"A": 2, "B": 2}) == (2, 1) and space.point({"A": 1, "B": 2}) is None


def test_repeated_values_count_once_but_types_differ():
    assert Space({"A": [1, 1, 1.0, True]}).size == 3


def test_a_space_too_large_to_list_is_sampled():
    space = Space({name: range(10) for name in "ABCDEFGHIJKL"}, lambda A: A < 5)
    assert space.size == pytest.approx(5e11, rel=0.02) and space.points[0] == (0,) * 12


@pytest.mark.parametrize(
    ("space", "constraints", "message"),
    [
        (None, None, "tune needs space=, a dict of"),
        ({}, None, "tune needs space=, a dict of"),
        ({"A": 4}, None, r"space\['A'\] must be a list of values, such as \[4\]"),
        ({"A": []}, None, r"space\['A'\] is empty"),
        ({"A": itertools.count()}, None, "has more than 4,096 values"),
        ({"A B": [1]}, None, "'A B' is not a valid name"),
        ({"A": [1]}, "A > 0", "a constraint is a function of the configuration"),
        ({"A": [1, 2]}, lambda A: A > 2, "the constraints allow none of 2 configurations"),
        (
            {"TILE": [1]},
            lambda c: c["TILES"],
            "'TILES', which is not in space. Did you mean 'TILE'",
        ),
        ({"A": [0]}, lambda A: 1 / A, "a constraint raised ZeroDivisionError for A=0"),
    ],
)
def test_bad_spaces(space, constraints, message):
    with pytest.raises(wb.LaunchError, match=message):
        Space(space, constraints)
