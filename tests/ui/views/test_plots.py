import re
from itertools import pairwise

import pytest

from workbench.tools.bench.compare import Comparison, Entry
from workbench.ui.views import plots


@pytest.mark.parametrize("name", ["k{}", "a rather long name for transpose number {}"])
def test_the_names_of_a_comparison_do_not_overlap(name):
    names = [name.format(number) for number in range(5)]
    entries = [Entry(each, None, "cpu", (1.0, 2.0, 3.0), False) for each in names]
    svg = plots.comparison(Comparison(entries))._svg()
    rows = {}
    pattern = r'<text x="(\d+)" y="(\d+)" text-anchor="(start|middle)"[^>]*>([^<]*)'
    for x, y, anchor, text in re.findall(pattern, svg):
        width = 6 * len(text)  # Of 11-pixel letters.
        left = int(x) - width / 2 * (anchor == "middle")
        rows.setdefault(y, []).append((left, left + width))
    assert all(each in svg for each in names)
    for spans in map(sorted, rows.values()):
        assert all(a[1] < b[0] for a, b in pairwise(spans)) and spans[-1][1] <= 680
