import re

CELL = """%%metal k -i x -o out --shape 64 --profile
uint i = thread_position_in_grid.x;
float v = x[32 * i];
out[i] = v;"""


def test_a_profile_shades_the_costly_line_and_plots_its_buffer_first(run):
    run("x = mx.arange(2048.0)")
    cell = run(CELL)
    assert re.findall(r"--wb-heat:(\d+)%", cell.html) == ["0", "40", "1"]
    assert "Line 3 reads <code>x</code> with a stride of 128 bytes" in cell.html
    assert "not Apple&#x27;s timings" in cell.html
    assert "exact counts" in cell.html
    (plot,) = (bundle for bundle in cell.bundles if "application/vnd.plotly.v1+json" in bundle)
    first, second = plot["application/vnd.plotly.v1+json"]["data"]
    assert (first["name"], first["visible"], second["visible"]) == ("line 3 reads", True, False)
    assert (first["x"], first["y"]) == ([*range(64)], [*range(0, 2048, 32)])
    assert plot["image/svg+xml"].count("h0") == 64


def test_a_kernel_that_touches_nothing_has_no_plot(run):
    run("k = wb.kernel('', inputs=['x'], outputs=['out'])")
    (bundle,) = run("display(k.profile(mx.ones(8)))").bundles
    assert "Nothing stands out." in bundle["text/html"]
