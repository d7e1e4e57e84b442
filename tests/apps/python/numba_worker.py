"""Runs files of numba-cuda's tests for numba_suite.py, one after another in one process.

Each line of input is a job: a file, and the tests in it to leave out. Each line written to the
descriptor in the first argument is an event. The process ends when its context is beyond use.
"""

import importlib
import json
import os
import sys

import pytest
from cuda.bindings import driver

PYTEST_OPTIONS = ["-q", "--tb=short", "-p", "no:cacheprovider"]

# What a synchronisation can return while a later test may still get a working context.
HEALTHY = {
    driver.CUresult.CUDA_SUCCESS,
    driver.CUresult.CUDA_ERROR_NOT_INITIALIZED,
    driver.CUresult.CUDA_ERROR_INVALID_CONTEXT,
    driver.CUresult.CUDA_ERROR_CONTEXT_IS_DESTROYED,
}


def first_line(report):
    """The line that says why a test failed or was skipped."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or [""]
    return lines[0]


class Module(pytest.Module):
    """Imports a file by its real name. pytest would derive another from the folders, import Numba
    a second time under it, and leave child processes unable to unpickle the tests' functions."""

    def _getobj(self):
        parts = self.path.with_suffix("").parts
        start = len(parts) - parts[::-1].index("tests")
        return importlib.import_module(".".join(["numba.cuda.tests", *parts[start:]]))


class Reporter:
    """A pytest plug-in. A test has failed if its set-up, a subtest or its tear-down has."""

    def __init__(self, events, job):
        self.events = events
        self.file = job["file"]
        self.leave_out = set(job["leave_out"])
        self.reports = []

    def send(self, **event):
        print(json.dumps(event), file=self.events, flush=True)

    def name(self, nodeid):
        return f"{self.file}::{nodeid.partition('::')[2]}"

    def send_result(self, name, reports):
        failed = [it for it in reports if it.failed]
        # A subtest's report has a context, and skipping one does not skip the test.
        skipped = [it for it in reports if it.skipped and not hasattr(it, "context")]
        outcome, cause, detail = "passed", "", ""
        if failed:
            outcome, cause = "failed", first_line(failed[0])
            detail = failed[0].longreprtext + "\n" + failed[0].capstderr
        elif skipped:
            expected = hasattr(skipped[0], "wasxfail")
            outcome, cause = "skipped", "expected to fail" if expected else first_line(skipped[0])
        seconds = sum(getattr(it, "duration", 0) for it in reports if not hasattr(it, "context"))
        self.send(test=name, outcome=outcome, cause=cause, detail=detail, seconds=seconds)

    @pytest.fixture(scope="class")
    def initialize_from_pytest_config(self, request):
        """The tests ask for this fixture, and their wheel does not have it."""
        request.cls._dump_failed_filechecks = False

    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path)

    def pytest_pycollect_makemodule(self, module_path, parent):
        return Module.from_parent(parent, path=module_path)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.send_result(self.name(""), [report])

    def pytest_collection_modifyitems(self, items):
        items[:] = [it for it in items if self.name(it.nodeid) not in self.leave_out]

    def pytest_runtest_logstart(self, nodeid):
        self.reports = []
        self.send(started=self.name(nodeid))

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        self.send_result(self.name(nodeid), self.reports)
        if driver.cuCtxSynchronize()[0] not in HEALTHY:
            self.send(restart=True)
            os._exit(0)


def main():
    events = os.fdopen(int(sys.argv[1]), "w")
    os.set_inheritable(events.fileno(), False)
    for line in sys.stdin:
        job = json.loads(line)
        reporter = Reporter(events, job)
        status = pytest.main([*PYTEST_OPTIONS, job["path"]], plugins=[reporter])
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            sys.exit(f"pytest could not run {reporter.file}")
        reporter.send(finished=True)


if __name__ == "__main__":
    main()
