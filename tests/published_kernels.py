"""Eight kernels that mlx-lm publishes, each beside an answer that uses no Metal.

Call `verify(name)` under `wb.emulate()`. It skips the test if mlx-lm is not installed.
"""

import importlib
import importlib.util
import sys
import types
from pathlib import Path
from unittest import mock

import mlx.core as mx
import numpy as np
import pytest

CASES = {}
_COPY = "mlx_lm_copy"


def verify(name):
    tolerance, case = CASES[name]
    try:
        got, want = case(Draw())
    finally:  # The modules make their kernels as they are imported.
        for module in [module for module in sys.modules if module.startswith(_COPY)]:
            del sys.modules[module]
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(wide(mine), wide(theirs), tolerance, tolerance, strict=True)


def load(path):
    """A module of mlx-lm, without its packages' `__init__`, which want transformers."""
    spec = importlib.util.find_spec("mlx_lm")
    if spec is None:
        pytest.skip("mlx-lm is not installed")
    parts = path.split(".")
    for depth in range(len(parts)):
        package = types.ModuleType(".".join([_COPY, *parts[:depth]]))
        package.__path__ = [str(Path(spec.submodule_search_locations[0], *parts[:depth]))]
        sys.modules[package.__name__] = package
    sys.modules[f"{_COPY}.utils"] = types.SimpleNamespace(can_run_metal=lambda: True)
    return importlib.import_module(f"{_COPY}.{path}")


def wide(array):
    return np.asarray(array.astype(mx.float32) if isinstance(array, mx.array) else array, float)


def sigmoid(array):
    return (1 + np.tanh(wide(array) / 2)) / 2


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(7)

    def __call__(self, *shape, spread=1.0):
        return mx.array(self.rng.normal(0, spread, shape))

    def between(self, low, high, *shape):
        return mx.array(self.rng.uniform(low, high, shape))


def case(tolerance):
    return lambda function: CASES.setdefault(function.__name__, (tolerance, function))


@case(1e-4)
def state_space_step(draw):
    ssm = load("models.ssm")
    b, h, g, d, n = 3, 4, 2, 8, 64
    shapes = (b, 1, h, d), (h,), (b, 1, g, n), (b, 1, g, n), (h,), (b, 1, h), (h,), (b, h, d, n)
    arguments = [draw(*shape, spread=0.7) for shape in shapes] + [(0.001, 100.0)]
    return ssm.ssm_update_kernel(*arguments), ssm.ssm_attn(*arguments)


def _delta_rule(draw, width, *gate):
    delta = load("models.gated_delta")
    q, k = (draw(2, 4, 1, width, spread=width**-0.5) for _ in "qk")
    decay, beta = draw.between(0.6, 1, 2, 4, 2, *gate), draw.between(0.1, 0.9, 2, 4, 2)
    arguments = q, k, draw(2, 4, 2, 16), decay, beta, draw(2, 2, 16, width)
    return delta.gated_delta_kernel(*arguments), delta.gated_delta_ops(*arguments)


@case(1e-4)
def delta_rule_with_a_gate_per_channel(draw):
    return _delta_rule(draw, 64, 64)


@case(1e-4)
def delta_rule_on_packed_lanes(draw):
    return _delta_rule(draw, 128)


@case(2e-3)
def ternary_linear_layer(draw):
    layer = load("models.bitlinear_layers").BitLinear(128, 24, False, invert_weight_scales=True)
    weights = draw.rng.integers(3, size=(4, 6, 128))
    layer.weight = mx.array(np.tensordot([1, 4, 16, 64], weights, 1).astype(np.uint8))
    layer.weight_scale = mx.array([8], mx.float16)
    x = draw(5, 128).astype(mx.float16)
    return [layer(x)], [wide(x) @ (weights.reshape(24, 128) - 1).T / 8]


@case(1e-4)
def rwkv_recurrence(draw):
    rwkv = load("models.rwkv7")
    series = [draw(1, 3, 2, 64, spread=0.3) for _ in range(6)]
    series[1] = draw.between(0.5, 1, 1, 3, 2, 64)
    state = first = draw(1, 2, 64, 64, spread=0.3)
    rows = []
    for time in range(3):
        row, state = rwkv._wkv7_step_ops(*(array[:, time] for array in series), state)
        rows.append(row.squeeze(-1))
    return rwkv.wkv7_kernel(*series, first), [mx.stack(rows, 1), state]


@case(1e-4)
def kl_loss_and_its_gradient(draw):
    """The kernels have a real race, which SIMD groups that keep in step get away with."""
    losses = load("tuner.losses")
    q, p, weights = draw(2, 4300, spread=2), draw(2, 4300, spread=2), mx.array([80.0, -120.0])

    def both():
        (loss,), (gradient,) = mx.vjp(lambda q: losses.kl_div_loss(q, p), [q], [weights])
        return loss, gradient

    got = both()
    with mock.patch.object(losses, "can_run_metal", return_value=False):
        return got, both()


@case(1e-5)
def expert_routing(draw):
    route = load("kernels.expert_routing").expert_routing
    logits, bias = draw(6, 40), draw(40, spread=0.1)
    scores = sigmoid(logits * 2)
    best = np.argsort(-scores - wide(bias), kind="stable")[:, :4]
    kept = np.take_along_axis(scores, best, 1)
    got = route(logits, bias, top_k=4, multiplier=2.0, score_eps=1e-6, route_scale=3.0)
    return got, [best, 3 * kept / (kept.sum(1, keepdims=True) + 1e-6)]


@case(8e-3)
def gated_norm_of_strided_bfloats(draw):
    norm = load("kernels.rms_norm_sigmoid_gate").rms_norm_sigmoid_gate
    x, gate = draw(2, 5, 3, 24).astype(mx.bfloat16), draw(2, 5, 144).astype(mx.bfloat16)[..., 72:]
    scale = np.sqrt(np.mean(wide(x) ** 2, -1, keepdims=True) + 1e-5)
    want = (wide(x) / scale).reshape(2, 5, 72) * sigmoid(gate)
    return [norm(x.swapaxes(1, 2), gate, eps=1e-5)], [want]
