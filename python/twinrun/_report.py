"""Results, as objects whose attributes are the keys of the JSON report."""

import html
import json
import os
from types import SimpleNamespace
from typing import Any, Literal

from . import _core

Verdict = Literal["same", "differs", "inconclusive"]


def _objects(items: list[dict[str, Any]]) -> list[Any]:
    return [SimpleNamespace(**item) for item in items]


class Culprit(SimpleNamespace):
    """An operator that causes a finding. What is not known is empty."""

    op: str
    node: str
    module: str
    source: str


class Finding(SimpleNamespace):
    """One cause of a difference, however many trials showed it."""

    kind: Literal["value", "shape", "dtype", "structure", "mutation", "state", "error", "crash", "leak", "memory"]
    severity: Literal["fault", "edge"]
    waiver: str
    target: str
    message: str
    when: str
    inputs: tuple[Any, ...]
    kwargs: dict[str, Any]
    earlier_calls: list[tuple[tuple[Any, ...], dict[str, Any]]]
    outputs: list[Any]
    culprits: list[Culprit]
    stage: str
    optimizer_pass: str
    why: str
    remedy: str
    trial: int
    reproducer: str


class Report:
    """The result of `check`. `str(report)` is what the command line prints."""

    def __init__(self, native: _core.Report, arguments_of: Any) -> None:
        self._native = native
        data = native.data()
        self.verdict: Verdict = data["verdict"]
        self.seed: int = data["seed"]
        self.reference = SimpleNamespace(**data["reference"])
        self.targets = _objects(data["targets"])
        for target in self.targets:
            for key in ("agreement", "layers", "trial_results"):
                setattr(target, key, _objects(getattr(target, key)))
        self.coverage = _objects(data["coverage"])
        self.not_run = _objects(data["not_run"])
        self.findings = [Finding(**finding) for finding in data["findings"]]
        for k, (finding, fields) in enumerate(zip(self.findings, data["findings"], strict=True)):
            finding.culprits = [Culprit(**culprit) for culprit in fields["culprits"]]
            finding.outputs = _objects(fields["outputs"])
            *finding.earlier_calls, (finding.inputs, finding.kwargs) = map(arguments_of, native.calls(k))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return dict(json.loads(self._native.render("json")))

    def save(self, path: str | os.PathLike[str], form: str) -> None:
        """Writes the report as "json", "junit", "markdown", "html" or "text"."""
        self._native.write(form, os.fspath(path))

    def _repr_html_(self) -> str:
        """For Jupyter. The frame keeps the page's style apart from the notebook's."""
        page = html.escape(self._native.render("html"))
        height = 760 if self.findings else 280
        return f'<iframe sandbox="" style="width:100%;height:{height}px;border:0" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return self._native.render("text").rstrip()

    def __bool__(self) -> bool:
        """So that `assert check(...)` cannot pass by accident."""
        return self.verdict == "same"


class Comparison(SimpleNamespace):
    """The result of `compare`. The counts and errors are over all leaves."""

    verdict: Verdict
    message: str
    differences: list[Any]
    count: int
    mismatches: int
    max_absolute_error: float
    relative_error: float
    rms_error: float

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Comparison":
        return cls(**data | {"differences": _objects(data["differences"])})

    def __str__(self) -> str:
        return self.message or self.verdict

    def __bool__(self) -> bool:
        return self.verdict == "same"
