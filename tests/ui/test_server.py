"""The server's extension, as the installed package enables it."""

from unittest import mock

from jupyter_server.serverapp import ServerApp
from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection


def test_a_kernels_connection_holds_no_message_back(tmp_path, monkeypatch):
    for name in ("CONFIG", "DATA", "RUNTIME"):
        monkeypatch.setenv(f"JUPYTER_{name}_DIR", str(tmp_path / name))
    monkeypatch.setattr(ZMQChannelsWebsocketConnection, "connect", lambda self: "connected")
    found = ServerApp(root_dir=str(tmp_path))
    found.find_server_extensions()
    assert found.jpserver_extensions["workbench.ui.server"]

    server = ServerApp(root_dir=str(tmp_path), jpserver_extensions={"workbench.ui.server": True})
    server.init_signal = lambda: None
    server.initialize([], find_extensions=False, new_httpserver=False)
    connection = server.web_app.settings["kernel_websocket_connection_class"]()
    with mock.patch.object(type(connection), "websocket_handler") as handler:
        assert connection.connect() == "connected"
    handler.set_nodelay.assert_called_once_with(True)
