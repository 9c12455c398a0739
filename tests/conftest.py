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


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("APC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def own_registrations():
    """The rules, mappers and schedules that a test registers end with it."""
    with temporary_entries():
        yield
