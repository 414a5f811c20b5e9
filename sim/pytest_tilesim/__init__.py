"""`pytest --tilesim-gpu b200` runs a GPU test suite on the simulated GPU, under the checker.

pytest loads this in every run, so it lies outside `tilesim`, which it imports only when asked to.
"""

import contextlib
import warnings
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

MAX_NAMED = 10  # of the tests that launched nothing


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilesim")
    group.addoption("--tilesim-gpu", metavar="GPU", help="Run and check kernels on this simulated GPU, such as b200.")
    group.addoption("--tilesim-no-check", action="store_true", help="Only run and time them.")
    group.addoption("--tilesim-allow", action="append", metavar="KIND", help="Make findings of this kind warnings.")
    group.addoption("--tilesim-schedules", type=int, metavar="N", help="Schedules that each check tries.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A suite's imports already ask what GPU there is."""
    if not (options := early_config.known_args_namespace).tilesim_gpu:
        return
    import tilesim

    settings: dict[str, Any] = {"check": not options.tilesim_no_check, "allow": options.tilesim_allow or ()}
    settings |= {} if options.tilesim_schedules is None else {"schedules": options.tilesim_schedules}
    stack = contextlib.ExitStack()
    try:
        gpu = stack.enter_context(tilesim.simulated_gpu(options.tilesim_gpu, **settings))
    except tilesim.InputError as error:
        raise pytest.UsageError(f"--tilesim-gpu: {error}") from None

    def close() -> None:
        with warnings.catch_warnings(action="ignore"):  # the summary says if nothing was launched
            stack.close()

    early_config.add_cleanup(close)
    early_config.pluginmanager.register(_Suite(gpu))


class _Suite:
    """What each test launched travels on its report, so that it also comes from xdist's workers."""

    def __init__(self, gpu: Any) -> None:
        self.gpu = gpu
        self.launches, self.times_us = Counter[str](), dict[str, float]()
        self.findings: dict[str, dict[str, None]] = {}  # with the tests that had them
        self.launching, self.passed = set[str](), list[str]()

    def pytest_report_header(self) -> str:
        return f"tilesim: kernels run on a simulated {self.gpu.description.name}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report: Any = yield
        gpu = self.gpu
        report.tilesim_launches = [(launch.scheduler, launch.time_us) for launch in gpu.launches]
        report.tilesim_findings = [*map(str, gpu.violations), *{f"warning: {each}" for each in gpu.warnings}]
        if gpu.violations and report.passed:
            report.outcome, report.longrepr = "failed", f"The test caught this:\n{gpu.violations[0]}"
        gpu.launches.clear()
        gpu.violations.clear()
        return report  # type: ignore[no-any-return]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, time_us in getattr(report, "tilesim_launches", ()):
            self.launches[name] += 1
            self.times_us[name] = self.times_us.get(name, 0.0) + time_us
            self.launching.add(report.nodeid)
        for finding in getattr(report, "tilesim_findings", ()):
            self.findings.setdefault(finding, {})[report.nodeid] = None
        self.passed += [report.nodeid] * (report.when == "call" and report.passed)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from tilesim.plotting.text import printable

        lines = [f"{'launches':>8}  {'simulated us':>12}  kernel"] if self.launches else ["No launch ran to its end."]
        lines += [f"{count:8,}  {self.times_us[name]:12,.1f}  {name}" for name, count in self.launches.most_common()]
        for finding, (first, *others) in self.findings.items():
            lines.append(f"\nIn {first}{f' and {len(others)} more' * bool(others)}:\n{finding}")
        lines += ["No findings."] * (not self.findings)
        if idle := [name for name in self.passed if name not in self.launching]:
            lines.append(f"Passed with no launch, so with nothing checked: {len(idle)}, such as")
            lines += [f"  {name}" for name in idle[:MAX_NAMED]]
        terminalreporter.section(f"simulated {self.gpu.description.name}")
        terminalreporter.write_line(printable("\n".join(lines)))
