import random

import mlx.core as mx
import pytest

from workbench.core.dtypes import METAL_NAMES
from workbench.core.launch import Body
from workbench.msl import signature


def body(source="", header="", inputs=("x",), outputs=("out",), template=(), atomic=False):
    return Body("k", source, header, inputs, outputs, template, atomic, True, "safe")


def written_by_mlx(body, arrays, dtypes):
    kernel = mx.fast.metal_kernel(
        body.name, body.inputs, body.outputs, body.source, body.header, True, body.atomic
    )
    call = {"inputs": arrays, "output_shapes": [(1,)] * len(dtypes), "output_dtypes": dtypes}
    call |= {"grid": (1, 1, 1), "threadgroup": (1, 1, 1), "template": list(body.template)}
    events = []
    mx.export_function(events.append, lambda _: kernel(**call), mx.array(0))
    return tuple(next(e["arguments"] for e in events if e.get("name") == "CustomKernel")[:2])


@pytest.mark.parametrize("seed", range(40))
def test_the_text_is_what_mlx_writes(seed):
    rng, dtypes = random.Random(seed), list(METAL_NAMES)
    inputs, outputs = ("a", "ba", "c")[: rng.randint(0, 3)], ("y", "z")[: rng.randint(1, 2)]
    words = [f"{name}_{part}" for name in inputs for part in ("shape", "strides", "ndim")]
    words = [word for word in [*words, *signature.ATTRIBUTES] if rng.random() < seed % 4 / 6]
    template = [("T", rng.choice(dtypes)), ("N", rng.randint(-9, 9)), ("B", rng.random() < 0.5)]
    template = tuple(rng.sample(template, rng.randint(0, 3)))
    marked = signature.marked(
        body(" ".join(words), "// h", inputs, outputs, template, seed % 2 > 0)
    )
    shapes = [(), (0,), (1,), (7,), (8,), (2, 3), (3, 3)]
    arrays = [mx.zeros(rng.choice(shapes), rng.choice(dtypes)) for _ in inputs]
    results = [rng.choice(dtypes) for _ in outputs]

    types = [signature.InputType.of(array.dtype, array.shape) for array in arrays]
    entry, text = signature.whole_file(marked, types, results)

    their_entry, theirs = written_by_mlx(marked, arrays, results)
    assert text == theirs.replace(their_entry, entry)  # The name varies with MLX's version.
    assert entry.isidentifier()
    assert text.count(") {\n") == 1


def test_the_name_changes_with_anything_that_changes_the_code():
    variants = [
        signature.marked(body("a")),
        signature.marked(body("b")),
        signature.marked(body("a", "h")),
        signature.marked(body("a"), [("N", "1")]),
        signature.marked(body("a", template=(("N", 1),))),
        signature.marked(body("a", template=(("N", True),))),
        signature.marked(body("a", atomic=True)),
    ]
    assert len({variant.name for variant in variants}) == len(variants)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (3, "3"),
        (-3, "(-3)"),
        (-(2**31), "(-2147483647 - 1)"),
        (2**63, "9223372036854775808ul"),
        (2.0, "2.0f"),
        (-0.0, "(-0.0f)"),
        (0.1, "0.10000000149011612f"),
        (float("-inf"), "(-INFINITY)"),
        (float("nan"), "NAN"),
        (mx.bfloat16, "bfloat16_t"),
    ],
)
def test_literals(value, text):
    assert signature.literal(value) == text
