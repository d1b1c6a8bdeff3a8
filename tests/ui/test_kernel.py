"""The extension in a real kernel: this environment's, and one of the packages that Colab pins.

`.ci/run` installs those in a folder, and names it in WORKBENCH_TEST_COLAB.
"""

import json
import os
import sys
import tomllib
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from packaging.requirements import Requirement

from workbench.ui.dashboard.lab_link import PROTOCOL, TARGET

PATIENCE = 120
PINS = Path(__file__).with_name("colab-pins.txt").read_text().splitlines()
COLAB = dict(line.split("==") for line in PINS if "==" in line)
ADD = (
    "%%metal add -i a b -o out --ref a + b\nuint i = thread_position_in_grid.x;\n"
    "out[i] = a[i] + b[i];"
)


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, code, status="ok"):
        """All that the cell sent, as one text."""
        sent = []
        reply = self.client.execute_interactive(code, output_hook=sent.append, timeout=PATIENCE)
        contents = [each["content"] for each in sent if each["msg_type"] != "execute_input"]
        text = json.dumps(contents, ensure_ascii=False)
        assert reply["content"]["status"] == status and "Error in callback" not in text, text
        return text

    def ask(self, method, code):
        return getattr(self.client, method)(code, reply=True, timeout=PATIENCE)["content"]

    def hear(self, key):
        """The next message for the side panel that has this key."""
        while key not in self.client.get_iopub_msg(timeout=PATIENCE)["content"].get("data", ()):
            pass

    def tell(self, channel, **content):
        content |= {"target_name": TARGET, "protocol": PROTOCOL}
        channel.send(self.client.session.msg("comm_info_request", content))
        return channel.get_msg(timeout=PATIENCE)["content"]


@pytest.fixture(scope="module", params=["installed", "colab"])
def kernel(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    env = {**os.environ, "IPYTHONDIR": str(folder), "WORKBENCH_CAPTURES": ""}
    check = ""
    if request.param == "colab":
        if not (pinned := os.environ.get("WORKBENCH_TEST_COLAB")):
            pytest.skip("WORKBENCH_TEST_COLAB names no folder of Colab's packages")
        paths = (str(Path(pinned).resolve()), env.get("PYTHONPATH"))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        check = f"assert IPython.__version__ == {COLAB['ipython']!r}\n"
        check += f"assert ipykernel.__version__ == {COLAB['ipykernel']!r}"
    manager = KernelManager()
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=argv)
    manager.start_kernel(cwd=folder, env=env)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        kernel = Kernel(client)
        kernel.run(f"import IPython, ipykernel, mlx.core as mx, workbench as wb\n{check}")
        kernel.run("%load_ext workbench\na, b = mx.arange(1000.0), mx.ones(1000)")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_installing_upgrades_nothing_that_colab_pins():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    needed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert [name for name in COLAB.keys() & needed if COLAB[name] not in needed[name]] == []


def test_a_metal_cell(kernel):
    assert "The result matches the reference" in kernel.run(ADD)
    assert '"1000.0"' in kernel.run("out[-1].item()")
    overrun = ADD.replace("--ref a + b", "--check").replace("b[i]", "b[i + 1]")
    assert "found errors" in kernel.run(overrun)


def test_an_error_names_its_cell_and_line(kernel):
    number = kernel.client.execute("pass", reply=True, timeout=PATIENCE)["content"]
    shown = kernel.run(ADD.replace("b[i]", "c[i]"), "error")
    assert f"cell {number['execution_count'] + 1}, line 3" in shown and "Traceback" not in shown


def test_tab_and_shift_tab(kernel):
    assert kernel.ask("complete", "%%metal k -o out\nprin")["matches"] == ["printf"]
    assert "T max(" in kernel.ask("inspect", "%%metal k -o out\nmax(")["data"]["text/plain"]


def test_the_dashboard_and_a_capture(kernel):
    shown = kernel.run("%gpu")
    assert "application/vnd.jupyter.widget-view+json" in shown and "Host memory" in shown
    assert "Capture “capture”" in kernel.run("%%gpu_capture # A note.\nc = a * b")
    kernel.run("def fail(x): raise ValueError\nfail(mx.ones(9))", "error")
    assert "last traceback" in kernel.run("wb.holders()")


def test_the_side_panel_is_served_during_a_cell(kernel):
    client = kernel.client
    client.execute("input()", allow_stdin=True)
    client.get_stdin_msg(timeout=PATIENCE)
    try:
        reply = kernel.tell(client.control_channel, page="one", wants="panel", fresh=True)
        assert reply["protocol"] == PROTOCOL
        kernel.hear("frame")
    finally:
        client.input("")
    client.get_shell_msg(timeout=PATIENCE)
    kernel.tell(client.shell_channel, action="cache_limit", cache_limit="3 MiB")
    assert f'"{3 << 20}"' in kernel.run("mx.set_cache_limit(0)")
