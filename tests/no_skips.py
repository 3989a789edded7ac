"""A pytest plugin for the gate, where a test that is skipped or expected to fail is a failure."""

import pytest


def pytest_sessionfinish(session):
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if unproven := [report.nodeid for kind in ("skipped", "xfailed") for report in outcomes.get(kind, [])]:
        print("\nNothing may skip here:", *unproven, sep="\n  ")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
