"""The suite runs without what is optional, and `.ci/run` then runs exactly the rest."""

import pytest

from support import need_module

TESTS = """
import os, pytest

def test_plain(): pass

@pytest.mark.slow
def test_slow(): pass

@pytest.mark.parametrize("needs", ["PATH", "TOOL"])
def test_needs(needs):
    if needs not in os.environ:
        pytest.skip("no tool")

@pytest.mark.skipif("TOOL" not in os.environ, reason="no tool")
def test_marked(): pass
"""
SKIPS_WHOLE = """
import os, pytest

if "TOOL" not in os.environ:
    pytest.skip("no tool", allow_module_level=True)

def test_in_it(): pass
"""


@pytest.mark.parametrize("name", ["absent", "absent.inner", "json.absent"])
def test_a_missing_module_skips(name):
    with pytest.raises(pytest.skip.Exception, match="absent"):
        need_module(name)


def test_the_second_round_runs_the_rest_and_lets_nothing_skip(pytester, monkeypatch):
    def run(*options):
        return pytester.runpytest_inprocess("-p", "rounds", *options)

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("TOOL", raising=False)
    pytester.makeini("[pytest]\nmarkers = slow")
    pytester.makepyfile(test_some=TESTS, test_whole=SKIPS_WHOLE)
    run("-m", "not slow", "--save-passed=passed").assert_outcomes(passed=2, skipped=3, deselected=1)

    second = "--except-passed=passed", "--no-skips", "--continue-on-collection-errors"
    run(*second).assert_outcomes(passed=1, failed=1, errors=2, deselected=2)
    monkeypatch.setenv("TOOL", "1")
    run(*second).assert_outcomes(passed=4, deselected=2)
