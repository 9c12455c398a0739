import gc

import pytest
from mock_driver import MockDriver

from apc.runtime.cuda.driver import open_device
from support import need_module, need_program


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    need_module("cuda")
    need_program("cc")
    return MockDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu(mock_driver):
    """After each test, nothing was misused, and everything has been given back."""
    mock_driver.reset()
    open_device.cache_clear()
    yield mock_driver
    if mock_driver.leaks():
        gc.collect()
    assert mock_driver.violations == []
    assert mock_driver.leaks() == []
    assert mock_driver.contexts == []
