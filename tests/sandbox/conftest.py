import pytest

from tests.sandbox.kernels import Kernel, namespaces_work
from tests.sandbox.world import World


@pytest.fixture
def kernel():
    """Tests that care parametrise this."""
    return Kernel(refuses=None if namespaces_work() else "unshare")


@pytest.fixture
def world(kernel, monkeypatch):
    world = World(kernel, monkeypatch)
    yield world
    world.close()
