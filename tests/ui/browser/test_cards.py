TRANSPOSE = """%%metal tiled -i m -o t --grid m.shape --threadgroup 16, 16 -D PAD={} --profile
threadgroup float tile[16][16 + PAD];
uint2 l = thread_position_in_threadgroup.xy, g = threadgroup_position_in_grid.xy * 16;
tile[l.y][l.x] = m[(g.y + l.y) * m_shape[1] + g.x + l.x];
threadgroup_barrier(mem_flags::mem_threadgroup);
t[(g.x + l.y) * m_shape[0] + g.y + l.x] = tile[l.x][l.y];"""


def test_a_profile_fits_beside_the_file_browser_and_marks_only_what_can_be_cured(open_notebook):
    from playwright.sync_api import expect

    notebook = open_notebook("%load_ext workbench\nimport mlx.core as mx\nm = mx.ones((256, 256))")
    notebook.js("app.shell.expandLeft()")
    notebook.run(0)
    for pad, marked in ((0, 1), (1, 0)):
        table = notebook.run(TRANSPOSE.format(pad)).locator(".wb-counts .wb-scroll")
        expect(table).to_contain_text("lanes")
        expect(table.locator("tr.wb-warning")).to_have_count(marked)
        assert table.evaluate("box => box.scrollWidth <= box.clientWidth")
