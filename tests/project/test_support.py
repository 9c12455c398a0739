"""What the tests rely on to outlive a crash in Paddle."""

import os
import signal
from concurrent.futures.process import BrokenProcessPool

import pytest

from support import in_child


def dies_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "done"


def test_a_child_that_dies_is_started_again_but_not_forever(tmp_path):
    assert in_child(dies_once, tmp_path / "first") == "done"
    with pytest.raises(BrokenProcessPool):
        in_child(dies_once, tmp_path / "second", attempts=1)
