"""The PTX that a card would be given. It needs NVRTC, and no card."""

from unittest import mock

from workbench.engines.cuda import compiler, engine, optimise
from workbench.msl.lowering.lower import lower


def optimised_ptx(launch, architecture="sm_90"):
    """The launch's text must be new, since a cached one is not optimised again."""
    seen, optimised = [], optimise.optimised
    with mock.patch.object(
        optimise, "optimised", lambda *a: seen.append(optimised(*a)) or seen[-1]
    ):
        variant = compiler.variant(launch, engine.passing(launch), architecture)
        assert compiler.binary(lower(launch.source, launch.entry, ()), variant).cubin
    return seen[-1]
