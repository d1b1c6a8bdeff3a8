"""A Jupyter server extension that sends a kernel's messages to the browser as they come.

By default TCP holds a small message until the last is acknowledged, which a browser may put off for
40 ms. Each move of a slider waits for several in a row, which kept it under 20 frames a second.
"""

from typing import Any

_CONNECTION = "kernel_websocket_connection_class"


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    settings = server.web_app.settings
    chosen: Any = settings[_CONNECTION]

    class PromptConnection(chosen):
        def connect(self) -> Any:
            self.websocket_handler.set_nodelay(True)
            return super().connect()

    settings[_CONNECTION] = PromptConnection
