import urllib.error
import urllib.parse
import urllib.request

import pytest


def get(address):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address)


def test_the_server_is_on_loopback_and_asks_for_its_token(server):
    assert urllib.parse.urlsplit(server.url).hostname in ("localhost", "127.0.0.1")
    with pytest.raises(urllib.error.HTTPError, match="403"):
        get(f"{server.url}api/contents")


def test_it_opens_on_the_tour(server):
    with get(f"{server.url}?token={server.token}") as page:
        assert "/lab/tree/metal-course/01-tour.ipynb" in urllib.parse.unquote(page.url)
    assert (server.root / "metal-course/01-tour.ipynb").is_file()
