from xml.etree import ElementTree

import mlx.core as mx
import numpy as np
import pytest
from fake_clock import brief, fake  # noqa: F401
from IPython.display import display
from IPython.utils.capture import capture_output
from plotly.graph_objects import Figure

import workbench as wb
from workbench.tools.bench import sampling
from workbench.ui.views import timings

PLOT = "application/vnd.plotly.v1+json"
ADD = "uint i = thread_position_in_grid.x;\nout[i] = a[i] + b[i];"
pytestmark = pytest.mark.usefixtures("brief", "shell")


@pytest.fixture
def kernel(request):
    return request.getfixturevalue("fake").kernel


def shown(result):
    """Its card, and its plot as plotly itself reads it."""
    with capture_output() as captured:
        display(result)
    card, plot = (output.data for output in captured.outputs)
    assert card["text/plain"] == repr(result)
    assert ElementTree.fromstring(plot["image/svg+xml"]).tag.endswith("svg")
    return card["text/html"], Figure(plot[PLOT]["data"], plot[PLOT]["layout"])


@pytest.mark.usefixtures("fake")
def test_the_roofline_places_the_kernel_under_the_measured_roofs(kernel):
    card, figure = shown(kernel(2e-3).bench(flops=1e9, nbytes=1e7))
    assert "bound by arithmetic" in card and "500 GFLOP/s, 50% of peak" in card
    roof, own = figure.data
    assert (roof.x[1], roof.y[1]) == (1, 1e12)  # The ridge is at 10 FLOP a byte.
    assert (own.x, own.y) == ((2,), (5e11,))
    line = shown(kernel(2e-3).bench(nbytes=1e7))[1].data[1]
    assert np.array(line.y) / 10 ** np.array(line.x) == pytest.approx([5e9, 5e9], rel=0.01)


@pytest.mark.usefixtures("fake")
@pytest.mark.parametrize("sizes", [[None], [1, 100], [(2, 2), "wide"]])
def test_a_comparison_is_plotted_and_names_stay_text(kernel, sizes):
    pair = {"<b>one</b>": kernel(1e-3), "two": kernel(2e-3)}
    card, figure = shown(wb.compare(pair, sizes=sizes, inputs=lambda _: ()))
    assert "&lt;b&gt;one&lt;/b&gt; is fastest" in card and "<b>" not in figure.data[0].name
    assert [trace.y for trace in figure.data] == [(1e-3,) * len(sizes), (2e-3,) * len(sizes)]


@pytest.mark.usefixtures("fake")
def test_a_tuning_shows_its_space_and_its_rejections(kernel):
    def seconds(options):
        if options["defines"]["A"] == 3:
            raise wb.KernelFault("<fell>")
        return 1e-3 * options["defines"]["A"] / options["threadgroup"][0]

    space = {"A": [1, 2, 3], "threadgroup": [(1, 8), (2, 4)]}
    card, figure = shown(kernel(seconds, text="A").tune(space=space))
    assert "A=3, threadgroup=1×8 and 1 more" in card and "faults: &lt;fell&gt;" in card
    assert figure.layout.xaxis.ticktext == ("1", "2", "1×8", "2×4")
    others, best = figure.data
    assert len(others.x) == 6 and best.y == (5e-4, 5e-4)
    assert best.x == pytest.approx(figure.layout.xaxis.tickvals[::3])


def test_the_progress_bar_leaves_nothing_behind():
    with capture_output() as captured, timings.progress_bar("k") as report:
        report(0.25, "<status>")
    first, bar, last = (output.data for output in captured.outputs)
    assert first == last == {"text/plain": ""}
    assert '<progress value="0.250"' in bar["text/html"] and "&lt;status&gt;" in bar["text/html"]


def test_metal_tunes_then_launches_the_best_and_benches_it(run, shell):
    run("a = b = mx.arange(64.0)")
    flags = "--tune {'EACH': [2, 1]} --grid 64 // EACH --ref a + b --bench --flops 64"
    cell = run(f"%%metal add -i a b -o out {flags}\n{ADD}")
    assert "the best is EACH=1" in cell.text and "Bound by launch" in cell.text
    assert "FLOP/s" in cell.html and sum(PLOT in bundle for bundle in cell.bundles) == 2
    assert mx.array_equal(shell.user_ns["out"], 2 * mx.arange(64.0))


def test_a_whole_file_cell_tunes_alike_when_it_is_run_again(run, shell):
    run("y = wb.Buffer.zeros(64)")
    flags = "-i y --tune {'EACH': [1, 2]} --grid 64 // EACH --ref 7.0"
    text = "kernel void fill(device float* y, uint i [[thread_position_in_grid]]) { y[i] = 7; }"
    for _ in range(2):
        assert "Rejected EACH=2: wrong: 32 of 64" in run(f"%%metal fill {flags}\n{text}").text
    assert np.array_equal(shell.user_ns["y"], np.full(64, 7))


def test_gpu_time_holds_the_cells_lazy_work_and_not_that_of_earlier_cells(run, shell):
    run("y = mx.ones((300, 300)); x = y @ y @ y")
    light = run("%%gpu_time --once\nz = x[0, 0] + 1").result
    heavy = run("%%gpu_time --flops 2 * len(y) ** 3\nz = x @ y").result
    again = run("%%gpu_time\nx[0, 0] + 1").result
    assert min(heavy.samples) > 3 * min(again.samples) and len(heavy.samples) >= 7
    assert heavy.wall_time and (heavy.flops, heavy.nbytes) == (2 * 300**3, 3 * 4 * 300**2)
    assert len(light.samples) == 1 and "It ran once" in repr(light)
    assert shell.user_ns["z"][0, 0] == 300**3


def test_gpu_time_evaluates_inputs_before_it_starts_the_clock(run, monkeypatch):
    order, real = [], mx.eval
    run("x = mx.ones(3) * 2")
    monkeypatch.setattr(sampling, "clock", lambda clock=sampling.clock: order.append(0) or clock())
    monkeypatch.setattr(mx, "eval", lambda x: order.append({a.shape for a in x}) or real(x))
    run("%%gpu_time --once --flops len('#')  # it's a note\nx.sum()")
    assert order[:2] == [{(3,)}, 0] and {(3,), ()} in order[2:6]


def test_gpu_time_leaves_what_one_run_would(run, shell):
    text = "kernel void up(device float* y) { y[0] += 1; }"
    run(f"up = wb.compile({text!r}).up; held = [wb.Buffer.zeros(1)]; n = 0; old = 1")
    run("x, host = mx.zeros(2), np.zeros(2)\ndef step(): up(held[0], grid=1)")
    cell = run("%%gpu_time\nstep(); x += 1; host += 1; n += 1; del old\nprint('said')")
    own = shell.user_ns
    assert [own["held"][0].array()[0], own["x"][0], own["host"][0], own["n"]] == [1] * 4
    assert cell.printed.count("said") == 1 and "old" not in own
    assert "the workbench's kernels took" in repr(cell.result)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--flop 3", "unknown flag '--flop'. Did you mean '--flops'?"),
        ("x @ y", "does not take 'x @ y'"),
        ("--flops nothing", "there is no variable 'nothing'"),
        ("--budget=-1", "--budget must be a positive number, not -1."),
    ],
)
def test_gpu_time_refuses_bad_flags_before_it_runs_the_cell(run, shell, line, message):
    assert message in str(run(f"%%gpu_time {line}\nran = 1", fails=True).error)
    assert "ran" not in shell.user_ns


def test_gpu_time_shows_the_cells_own_error(run):
    assert isinstance(run("%%gpu_time\n1 / 0", fails=True).error, ZeroDivisionError)


def test_a_card_says_when_bench_would_time_other_code(run, monkeypatch):
    monkeypatch.setattr("workbench.ui.magics.observe._NOTICEABLE", 0)
    cell = "%%metal f -i x=mx.ones({}) -o out --device cpu\nuint i = thread_position_in_grid.x;\n"
    cell += "out[i] = simd_sum(x[i]) + 0.125f;"
    assert "--bench may be much faster" in run(cell.format(64)).text
    assert "--bench" not in run(cell.format(1 << 15)).text
