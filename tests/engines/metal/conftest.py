import fake_mac
import pytest


@pytest.fixture
def mac():
    with fake_mac.pretend() as mac:
        yield mac
