"""The launches of a conformance case, for an engine that can compile here but not run."""

from unittest import mock

from workbench.engines import engine_for


def launches_of(case):
    """Runs the case on the CPU. Launches that were refused, as some should be, are left out."""
    engine, found = engine_for("cpu"), []
    run = engine.run

    def record(launch):
        outputs = run(launch)
        found.append(launch)
        return outputs

    with mock.patch.object(engine, "run", record):
        case.run("cpu")
    return found
