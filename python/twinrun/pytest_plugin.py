"""Runs a test across targets, keeps golden recordings, and lists what was not run."""

# pytest loads this module in every run, and its older versions lack names that the annotations use.
from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

import pytest

from ._api import Options, check, describe_changed_samples, record
from ._report import Report

_NOT_RUN = "twinrun not run"
_RECORDED = "twinrun recorded"
# These choose the trials, which a recording then holds.
_FOR_RECORDING = ("dynamic", "inputs", "shape", "range", "trials", "seed")


class Twin:
    """What the `twin` fixture gives."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._goldens = 0
        self.target: str | None = getattr(request, "param", None)

    def assert_same(
        self,
        reference: Any,
        candidate: Any = None,
        args: Any = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Report:
        """As `twinrun.assert_same`. With no candidate, it converts to this test's target."""
        __tracebackhide__ = True
        return self._conclude(
            check(reference, self.target if candidate is None else candidate, args, kwargs, **options)
        )

    def assert_golden(
        self, model: Any, args: Any = None, kwargs: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Report:
        """Checks a model against this test's recording of it, which `--twinrun-update` writes."""
        __tracebackhide__ = True
        self._goldens += 1
        path = self._golden_path()
        if self._request.config.getoption("twinrun_update"):
            path.parent.mkdir(parents=True, exist_ok=True)
            record(model, path, args, kwargs, **options)
            self._request.node.user_properties.append((_RECORDED, str(path)))
        elif not path.exists():
            pytest.fail(f"there is no recording {path}. Run pytest with --twinrun-update, and commit it", pytrace=False)
        elif change := describe_changed_samples(path, args, kwargs, options):
            pytest.fail(
                f"the arguments are not those of the recording {path}: {change}. "
                "Seed them, or run pytest with --twinrun-update",
                pytrace=False,
            )
        remaining: Any = {key: value for key, value in options.items() if key not in _FOR_RECORDING}
        return self._conclude(check(path, model, args, kwargs, **remaining))

    def _golden_path(self) -> Path:
        node = self._request.node
        name = node.nodeid.partition("::")[2].replace("::", ".") + (f".{self._goldens}" if self._goldens > 1 else "")
        safe = re.sub(r"[^\w.\[\]-]", lambda match: "".join(f"%{byte:02x}" for byte in match[0].encode()), name)
        return Path(node.path.parent / "golden" / node.path.stem / f"{safe}.safetensors")

    def _conclude(self, report: Report) -> Report:
        __tracebackhide__ = True
        # Properties travel with a test's result, so the summary has them under xdist too.
        self._request.node.user_properties += [(_NOT_RUN, f"{item.what}: {item.why}") for item in report.not_run]
        ran = [target for target in report.targets if target.available]
        if report.verdict != "same" and all(target.verdict == "same" for target in ran):
            pytest.skip(report.not_run[0].why)
        if report.verdict != "same":
            pytest.fail(str(report), pytrace=False)
        return report


@pytest.fixture
def twin(request: pytest.FixtureRequest) -> Twin:
    """Checks models. Under `@pytest.mark.twinrun("script", "onnx")`, the test runs once for each target."""
    return Twin(request)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("twinrun")
    group.addoption("--twinrun-targets", metavar="TARGET,...", help="run tests marked twinrun on these targets")
    group.addoption("--twinrun-update", action="store_true", help="write the golden recordings anew")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "twinrun(*targets): run the test once for each of twinrun's targets")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("twinrun")
    if marker is None:
        return
    chosen = metafunc.config.getoption("twinrun_targets")
    targets = [name.strip() for name in chosen.split(",")] if chosen else list(marker.args)
    if not targets or "twin" not in metafunc.fixturenames:
        pytest.fail(
            f"{metafunc.definition.name}: the twinrun marker needs targets, and the test needs the twin fixture",
            pytrace=False,
        )
    metafunc.parametrize("twin", targets, indirect=True)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for title in (_RECORDED, _NOT_RUN):
        if lines := sorted(_properties(terminalreporter, title)):
            terminalreporter.section(title)
            terminalreporter.write_line("\n".join(lines))


def _properties(reporter: pytest.TerminalReporter, title: str) -> Iterator[str]:
    for result in (result for results in reporter.stats.values() for result in results):
        if getattr(result, "when", None) == "call":
            yield from (f"{result.nodeid}: {words}" for key, words in result.user_properties if key == title)
