"""JupyterLab exports HTML sanitised by default, which prints any tag that it does not allow."""

import re
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter

NOTEBOOKS = sorted((Path(__file__).parents[3] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def export():
    exporter = HTMLExporter(sanitize_html=True)
    return lambda notebook: BeautifulSoup(exporter.from_notebook_node(notebook)[0], "html.parser")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_sanitised_export_shows_no_markup_and_loses_no_picture(path, export):
    notebook = nbformat.read(path, 4)
    notebook.cells = [cell for cell in notebook.cells if cell.get("outputs")]
    kinds = [set(output.get("data", ())) for cell in notebook.cells for output in cell.outputs]
    page = export(notebook)
    assert re.search(r"\.lm-Widget\.lm-mod-hidden \{\s*display: none", str(page.head))
    for hidden in page.select(".lm-Widget.lm-mod-hidden, .wb-code, code"):
        hidden.decompose()
    for output in page.select(".jp-RenderedHTML"):
        assert not re.findall(r"</\w+>|<img|\{[\w-]+:", output.get_text())
    pictures = sum(any(kind.startswith("image/") for kind in each) for each in kinds)
    assert len(page.select(".jp-OutputArea-output img")) == pictures
