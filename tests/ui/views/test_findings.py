import re

CELL = """%%metal k -i x -o out --threadgroup 64 --check
threadgroup float s[64];
uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
s[t] = x[i + 1];  // <script>
float v = s[63 - t];
if (t >= 40) return;
threadgroup_barrier(mem_flags::mem_threadgroup);
out[i] = v;"""


def pictures(markup):
    return [re.findall(r">([^<]+)</text>", svg) for svg in re.findall("<svg.*?</svg>", markup)]


def test_a_check_marks_the_cells_lines_and_draws_each_finding(run):
    run("x = mx.arange(128.0)")
    cell = run(CELL)
    assert "3 errors, 1 warning" in cell.html
    marked = re.findall(r'wb-marked wb-(\w+)"><td[^>]*>. (\d+)<', cell.html)
    assert marked == [("error", "4"), ("error", "5"), ("warning", "7"), ("error", "8")]
    assert "Thread 127 reads x[128], but x has 128 elements." in cell.html
    assert "<script>" not in cell.html
    race, overrun, unwritten, barrier = (
        sorted(pictures(cell.html)[:2], key=len)[::-1] + pictures(cell.html)[2:]
    )
    assert overrun == ["threads that read, line 4", "x", "127", "128", "127", "dashed: outside it"]
    assert race[:3] == ["threads that write, line 4", "s", "threads that read, line 5"]
    assert unwritten == ["out", "0", "filled: written; dashed: unwritten", "127"]
    assert barrier[:2] == ["threads 0–31", "threads 32–63"]
    assert cell.html.rpartition("<svg")[2].count('class="wb-there"') == 40
    assert "error: race, source, line 4" in cell.text


def test_a_clean_check_says_what_it_looked_for(run):
    run("k = wb.kernel('out[thread_position_in_grid.x] = 1;', inputs=['x'], outputs=['out'])")
    cell = run("display(k.check(mx.ones(8)))")
    assert "✓ no findings" in cell.html
    assert "No bad access, race, divergence" in cell.html


def test_many_findings_are_cut_short_and_headers_are_shown_with_their_callers(run):
    run(r"""source = "out[0] = far(x);\n" + "out[0] += x[9];\n" * 40
header = "float far(const device float* p) { return p[-1]; }"
k = wb.kernel(source, header=header, inputs=["x"], outputs=["out"])""")
    cell = run("display(k.check(mx.ones(8), shape=1))")
    assert "1. out-of-bounds (error), line 1 of header" in cell.html
    assert "leads to 1" in cell.html
    assert "29 more are in .findings" in cell.html
    assert len(pictures(cell.html)) == 12
