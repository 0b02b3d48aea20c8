"""`check`, `record` and `diff`: they turn their arguments into a request for the engine."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from . import _core
from ._context import import_example
from ._core import Tensor, UsageError
from ._environment import describe_environment
from ._example import Example
from ._host import Host
from ._process_state import preserve_process_state
from ._report import Report
from ._types import is_subclass
from ._values import to_numpy
from .adapters import adapter_for
from .adapters.base import NativeModel, Setting

PathLike = str | os.PathLike[str]
Tolerance = float | Mapping[str, float] | None
_FORMATS = ("json", "junit", "markdown", "html")
_WORKER_EXTENSIONS = (".py", ".onnx", ".xml", ".safetensors")


class Options(TypedDict, total=False):
    """The command line's options, and three that only Python has."""

    dynamic: Any  # The axes that may vary, as in ({0: "batch"},), or "all".
    through: Callable[..., Any] | None  # A function of a model and its arguments, which is compared in its place.
    inputs: PathLike | Sequence[Any] | None  # Further real samples, each a file or a tuple of arguments.
    shape: Mapping[str, Sequence[int]] | None
    range: Mapping[str, tuple[float, float]] | None
    outputs: str | Sequence[str] | None
    large_offsets: bool
    prompt: str | Sequence[str] | None
    max_length: int | None
    trust_remote_code: bool
    trials: int | None
    trial: int | None
    budget: float | None
    allow_unmet: str | Sequence[str] | None
    seed: int
    rtol: Tolerance
    atol: Tolerance
    exact: bool
    precision: Any
    min_cosine: float | None
    min_snr: float | None
    min_top1: float | None
    max_kl: float | None
    gradients: bool
    strict: bool
    timeout: float
    device: Any
    reference_python: PathLike | None
    candidate_python: PathLike | None
    reproducer: PathLike | None
    json: PathLike | None
    junit: PathLike | None
    markdown: PathLike | None
    html: PathLike | None


def check(
    reference: Any,
    candidate: Any = None,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Finds out whether `candidate` is the same model as `reference`; and if not, on which input and where.

    Each is a framework's model, any callable, an `onnx.ModelProto` or a path. `candidate` may also be the name of a
    target to convert to, or a list of names. `args` and `kwargs` are the example call.

    The models, the inputs and the random state come back unchanged. Raises UsageError for bad arguments.
    """
    if is_subclass(type(reference), "torch.onnx", "ONNXProgram"):
        if candidate is not None:
            raise UsageError("an ONNXProgram brings its own reference, so give it alone, or as the candidate")
        reference, candidate = _exported_reference(reference), reference
    if is_subclass(type(candidate), "torch.onnx", "ONNXProgram"):
        candidate = candidate.model_proto
    with _request(reference, candidate, args, kwargs, dict(options)) as (request, host):
        report = Report(
            _core.check(request, host, _show_progress), lambda tensors: _arguments(host, reference, tensors)
        )
    return _written(report, options)


def assert_same(
    reference: Any,
    candidate: Any = None,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Runs `check`, and raises AssertionError with the report unless its verdict is "same"."""
    __tracebackhide__ = True
    report = check(reference, candidate, args, kwargs, **options)
    if report.verdict != "same":
        raise AssertionError(str(report))
    return report


def record(
    reference: Any,
    path: PathLike,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> int:
    """Stores a model's trials, outputs and rounding allowances in a `.safetensors` file.

    `check` takes that file as a reference. Returns the number of trials.
    """
    with _request(reference, None, args, kwargs, dict(options)) as (request, host):
        others = [sample.list_other_arguments() for sample in host.setting.samples]
        if any(other != others[0] for other in others):
            raise UsageError("a recording stores only tensors, so the other arguments must be equal in all samples")
        return _core.record(request, host, _show_progress, os.fspath(path))


def diff(
    expected: PathLike,
    actual: PathLike,
    *,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    by_value: bool = False,
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
) -> Report:
    """Compares two files or directories of saved tensors. `dtype` and `shape` are those of raw files."""
    request = {
        "expected": os.fspath(expected),
        "actual": os.fspath(actual),
        "rtol": rtol,
        "atol": atol,
        "dtype": dtype,
        "shape": shape,
    }
    flags = {"equal_nan": bool(equal_nan), "check_dtype": bool(check_dtype), "by_value": bool(by_value)}
    with contextlib.ExitStack() as cleanup:
        return Report(_core.diff(request | flags, Host(Setting(cleanup), {})), lambda _: ((), {}))


def describe_changed_samples(
    recording: PathLike, args: Any, kwargs: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> str:
    """How these arguments differ from those that a recording was made with. Empty if they do not."""
    with _request(recording, None, args, kwargs, dict(options)) as (request, host):
        return _core.describe_changed_samples(request, host)


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


@contextlib.contextmanager
def _request(
    reference: Any, candidate: Any, args: Any, kwargs: Mapping[str, Any] | None, options: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], Host]]:
    dynamic, through, inputs = (options.pop(key, None) for key in ("dynamic", "through", "inputs"))
    given = [inputs] if _is_path(inputs) else list(inputs or ())
    files = [os.fspath(item) for item in given if _is_path(item)]
    samples = [Example(() if args is None else args, kwargs, dynamic)] if args is not None or kwargs else []
    samples += [
        Example((), item, dynamic) if isinstance(item, Mapping) else Example(item, kwargs, dynamic)
        for item in given
        if not _is_path(item)
    ]
    if not samples and not files and is_subclass(type(reference), "torch.export", "ExportedProgram"):
        if not reference.example_inputs:
            raise UsageError("the exported program holds no example inputs. Give them as args= and kwargs=")
        samples = [Example(*reference.example_inputs)]
    if options.get("reference_python") and not _is_path(reference):
        raise UsageError("an object cannot move to reference_python. Give the reference as a file")

    if isinstance(dynamic, str):
        options["dynamic"] = dynamic
    settings = {
        key: os.fspath(value) if _is_path(value) else value for key, value in options.items() if key not in _FORMATS
    }
    for key in ("precision", "device"):  # A framework has objects for these.
        settings[key] = settings.get(key) and str(settings[key]).removeprefix("torch.")
    targets = _targets(candidate)
    request = {
        "reference": _source(reference, "reference"),
        "candidate": None if candidate is None or targets else _source(candidate, "candidate"),
        "samples": [sample.tensors for sample in samples],
        "through": through is not None,
        "settings": settings | {"as": targets, "inputs": files},
        "environment": describe_environment(),
    }
    sides = [reference] if candidate is None or targets else [reference, candidate]
    for form in filter(options.get, _FORMATS):
        _core.prepare_report_path(
            os.fspath(options[form]), [os.fspath(side) for side in sides if _is_path(side)] + files
        )
    with contextlib.ExitStack() as cleanup:
        if through or not all(_is_path(side) and Path(side).suffix.lower() in _WORKER_EXTENSIONS for side in sides):
            cleanup.enter_context(preserve_process_state())
        cleanup.callback(_show_progress, "")
        yield (
            request,
            Host(
                Setting(cleanup, samples[0] if samples else None, through, samples=samples),
                {"reference": reference, "candidate": candidate},
            ),
        )


def _written(report: Report, options: Mapping[str, Any]) -> Report:
    for form in _FORMATS:
        if options.get(form):
            report.save(options[form], form)
    return report


def _exported_reference(program: Any) -> Any:
    if program.exported_program is None:
        raise UsageError(
            "this ONNXProgram has no exported_program to serve as its reference. Call check(model, program, args)"
        )
    return program.exported_program


def _targets(candidate: Any) -> list[str]:
    if isinstance(candidate, (list, tuple)):
        return [str(name) for name in candidate]
    if (
        isinstance(candidate, str)
        and not candidate.startswith("hf:")
        and (_core.is_target(candidate) or not (Path(candidate).suffix or Path(candidate).exists()))
    ):
        return [candidate]
    return []


def _source(model: Any, key: str) -> tuple[str, str]:
    return (os.fspath(model), "") if _is_path(model) else (str(getattr(model, "__name__", type(model).__name__)), key)


def _arguments(host: Host, reference: Any, tensors: list[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Inputs as the reference takes them."""
    is_native = _is_path(reference) and Path(reference).suffix.lower() in (".onnx", ".xml")
    if host.reference_context:
        with contextlib.suppress(UsageError, ImportError):  # Its classes and its framework may be the worker's alone.
            example = host.setting.example = host.setting.example or import_example(host.reference_context, None)
            model = adapter_for(lambda: None, host.setting, example)
            return model.arguments(model.natives(tensors))
    elif host.models and not is_native and not isinstance(host.models[0], NativeModel):
        return host.models[0].arguments(host.models[0].natives(tensors))
    arrays = [to_numpy(tensor) for tensor in tensors]
    return host.setting.example.fill(arrays) if host.setting.example else (tuple(arrays), {})


def _show_progress(words: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r\x1b[K{words[:78]}", end="", file=sys.stderr, flush=True)
