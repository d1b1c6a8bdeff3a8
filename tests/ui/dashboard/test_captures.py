import json
import re
from pathlib import Path
from xml.etree import ElementTree

import mlx.core as mx
import plotly.graph_objects as go
import pytest

import workbench as wb
from workbench.tracing import gputrace, recording, store, timeline
from workbench.ui.dashboard import captures
from workbench.ui.dashboard.captures import buttons
from workbench.ui.views import charts, figures

MB = 1 << 20
SAMPLE = Path(__file__).parents[2] / "tracing/timeline-v1.json"
LAZY = "x = mx.ones((2048, 8)) * 2; y = mx.ones((8, 1024)); unrelated = mx.ones(1 << 26)"
ADD = "%%metal add -i a -o out {}\nuint i = thread_position_in_grid.x;\nout[i] = a[i] + 1;"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(tmp_path / "captures"))
    monkeypatch.setattr(gputrace, "supported", lambda: False)
    return tmp_path / "captures"


def last():
    return timeline.read(store.captures()[0].timeline)


def names(kind):
    return [span.name for span in last().spans if span.kind == kind]


@pytest.mark.parametrize("way", ["magic", "button"])
def test_the_cells_lazy_work_is_inside_and_its_inputs_are_not(run, way):
    start = mx.get_active_memory()
    run(LAZY)
    if way == "button":
        captures.arm()
    shown = run("%%gpu_capture\n" * (way == "magic") + "z = x @ y")
    first, *_, final = (reading.active - start for reading in last().memory)
    assert first >= (2048 + 1024) * 8 * 4  # x and y were there at the start,
    assert 8 * MB <= final - first < 9 * MB  # z came inside,
    assert final < 32 * MB  # and `unrelated` is still lazy.
    assert (names("cell"), names("eval")) == (["cell 2"], ["mx.eval (arrays made here)"])
    assert any(figures.MIME in bundle for bundle in shown.bundles)
    assert buttons.state == "idle"


@pytest.mark.parametrize("read", ["display({})", "print({})", "{}.item()", "f'{{{}}}'", "bool({})"])
def test_work_forced_by_reading_an_array_is_in_the_timeline(run, read):
    run("m = mx.ones((384, 384))")
    captures.arm()
    run(read.format("(m @ m @ m).sum()"))
    assert [name for name in names("eval") if "an array" in name]
    assert not hasattr(mx.array.item, "__wrapped__")


def test_the_card_says_how_much_is_unexplained(run):
    shown = run("%%gpu_capture\nimport time; time.sleep(0.2); np.array(mx.ones(9) + 1)")
    ran, unexplained = last().accounts()
    assert 0.2 <= unexplained <= ran
    assert "is unexplained" in shown.html and "No launch" not in shown.html


def test_the_magic_returns_the_last_value_evaluated(run):
    shown = run("%%gpu_capture 'my {name}'\nn = 3\nmx.ones(n) * 2")
    assert shown.result.tolist() == [2, 2, 2]
    assert last().header.name == "my {name}" and names("eval")


def test_one_name_twice(run, folder):
    run("%%gpu_capture same\npass")
    shown = run("%%gpu_capture same\npass")
    assert sorted(path.name for path in folder.iterdir()) == ["same", "same-2"]
    assert "captures/same-2/timeline.json" in shown.html
    assert "MLX is lazy: evaluate inside a capture" in shown.html


@pytest.mark.parametrize("way", ["magic", "button"])
@pytest.mark.parametrize("error", ["ZeroDivisionError", "KeyboardInterrupt"])
def test_a_cell_that_raises(run, way, error):
    if way == "button":
        captures.arm()
    code = f"mx.eval(mx.ones(2))\nraise {error}('mine')"
    shown = run("%%gpu_capture\n" * (way == "magic") + code, fails=True)
    assert type(shown.error).__name__ == error
    assert f"raise {error}('mine')" in shown.printed and "recording.py" not in shown.printed
    assert f"ended by {error}" in shown.html
    assert names("eval") == ["mx.eval"] and recording.current() is None


def test_bad_cells_start_nothing(run, folder):
    assert isinstance(run("%%gpu_capture\nx = (", fails=True).error, SyntaxError)
    shown = run("%%gpu_capture x --no-gputrac\npass", fails=True)
    assert "unknown flag '--no-gputrac'. Did you mean '--no-gputrace'?" in shown.text
    assert not folder.exists()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("# note", "capture"),
        ("step --no-gputrace  # don't --keep", "step"),
        ("--no-gputrace Bob's (first -i", "Bob's (first -i"),
        ("a --no-gputrace run#2", "a run#2"),
        ("'run #2' # note", "run #2"),
    ],
)
def test_a_name_is_free_text_and_a_comment_is_not_part_of_it(run, line, name):
    run(f"%%gpu_capture {line}\npass")
    assert [capture.name for capture in store.captures()] == [name]


@pytest.mark.parametrize("flag", ["--capture", ""])
def test_a_metal_cell_is_captured_once_with_the_flag_the_button_or_both(run, flag):
    run("a = mx.arange(64.0)")
    captures.arm()
    run(ADD.format(flag))
    assert len(store.captures()) == 1 and names("launch") == ["add"]


def test_start_and_stop_span_cells(run):
    run(LAZY)
    buttons.start("both")
    run("z = x @ y")
    run("1 / 0", fails=True)
    assert "do not nest" in run("%%gpu_capture\npass", fails=True).text
    assert buttons.stop().name == "both"
    assert names("cell") == ["cell 2", "cell 3", "cell 4"]
    assert names("eval") == ["mx.eval (arrays from earlier cells)", "mx.eval (arrays made here)"]


def test_a_cell_still_runs_when_the_button_cannot_capture_it(run, folder):
    folder.write_text("a file")
    captures.arm()
    shown = run("6 * 7")
    assert shown.result == 42
    assert "The capture did not start: cannot write a capture in" in shown.text


def test_arming_loads_the_extension_and_waits_for_a_real_cell(bare_shell):
    bare_shell.run_cell(
        '__import__("workbench.ui.dashboard.captures", fromlist=["_"]).arm()', silent=True
    )
    bare_shell.run_cell("  ", store_history=True)
    assert buttons.state == "armed"
    bare_shell.run_cell(
        "get_ipython().run_cell('inner = 1'); import mlx.core as mx; x = mx.ones(2)"
    )
    assert len(names("cell")) == len(names("eval")) == 1
    wb.unload_ipython_extension(bare_shell)


def test_unloading_keeps_a_running_capture(shell):
    buttons.start("cut short")
    shell.extension_manager.reload_extension("workbench")
    assert recording.current() is None and last().header.name == "cut short"


def test_a_capture_shows_again_later_with_a_button_for_xcode(run, folder, monkeypatch):
    run("%%gpu_capture old\nmx.ones(2)")
    (trace := folder / "old/old.gputrace").mkdir()
    shown = run("display(wb.captures()[0])")
    assert "old.gputrace" in shown.html and "Open in Xcode" in shown.text
    opened = []
    monkeypatch.setattr(gputrace, "open_in_xcode", opened.append)
    captures._xcode_button(store.captures()[0]).children[0].click()
    assert opened == [trace]


def test_the_pictures_show_every_span_where_it_was():
    recorded = timeline.read(SAMPLE)
    figure = go.Figure(*charts.timeline_figure(recorded))  # Validates it.
    bars = {bar.y[0]: bar for bar in figure.data if bar.type == "bar"}
    assert (bars["cuda:0 kernels"].base, bars["cuda:0 kernels"].x) == ((210,), (0.5,))
    assert "to enqueue, which is not GPU time" in bars["metal enqueued"].hovertext[0]
    assert len(ElementTree.fromstring(charts.timeline_svg(recorded)).findall("{*}rect")) == 6


def test_names_stay_text_and_a_long_capture_stays_small(run):
    name = "<img src=x>"
    shown = run(
        f"%%gpu_capture {name}\nfrom workbench.core import events\nfor _ in range(5000):\n"
        f"    with events.timed('launch', {name!r}, 'cpu'): pass"
    )
    rich = json.dumps([{k: v for k, v in b.items() if k != "text/plain"} for b in shown.bundles])
    assert "&lt;img src=x&gt;" in shown.html and not re.search("<img", rich)
    assert len(rich) < 100_000 and len(names("launch")) == 5000
