"""Options with which `.ci/run` runs every test once, in two rounds.

The second round is all that did not pass in the first, so no test can fall between them.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--save-passed", type=Path, help="list the tests that pass in this file")
    parser.addoption("--except-passed", type=Path, help="leave out the tests listed in this file")
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips")


def pytest_terminal_summary(terminalreporter, config):
    if file := config.option.save_passed:
        passed = terminalreporter.getreports("passed")
        file.write_text("".join(f"{report.nodeid}\n" for report in passed), "utf-8")


def pytest_collection_modifyitems(config, items):
    if file := config.option.except_passed:
        passed = set(file.read_text("utf-8").split("\n"))
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


def _judged(report, config):
    if config.option.no_skips and report.skipped and not hasattr(report, "wasxfail"):
        file, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{file}:{line}: {reason}, and --no-skips allows none"
    return report
