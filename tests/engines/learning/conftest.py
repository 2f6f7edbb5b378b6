import gc

import pytest


@pytest.fixture(autouse=True)
def quick_collections():
    """Hides older objects from the collector, which ZeRO-3 runs at each start and the tests of memory too."""
    gc.freeze()
    yield
    gc.unfreeze()
