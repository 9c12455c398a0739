import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from ap_passes.extensions import temporary_entries

pytest_plugins = ["pytester", "rounds"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Each compile ends with a collection, which need not scan all the modules and tests."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(200_000, 50, 50)  # as in a compile, for the tests that run passes themselves


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for all the workers of a run, so that they do not each compile the same models."""
    own = tmp_path_factory.getbasetemp()
    run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("APC_CACHE_DIR", str(run / "cache"))
        yield


@pytest.fixture
def own_registrations():
    """The rules, mappers and schedules that a test registers end with it."""
    with temporary_entries():
        yield
