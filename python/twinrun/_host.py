"""Holds Python models for the engine, and does to them what only an interpreter can. It decides nothing."""

import contextlib
import itertools
import os
import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core
from ._context import Context, export_context, import_example
from ._core import Tensor, UsageError
from ._example import Example
from ._fingerprint import compute_fingerprint
from ._packages import describe_package
from .adapters import FRAMEWORKS, adapter_for, load_saved
from .adapters.base import Model, NativeModel, RefusedError, Setting, UnavailableError, require

_module_numbers = itertools.count()


class Host:
    """Each public method answers the engine's request of that name. `id` identifies an object."""

    class Hung(BaseException):
        """Raised into a call that has run past its time limit."""

    def __init__(self, setting: Setting, objects: dict[str, Any]) -> None:
        self.setting = setting
        self.objects = objects
        self.objects_by_id: dict[int, Any] = {}
        self.models: list[Model] = []
        self.files_read: set[str] = set()
        self.reference_context: Context | None = None  # Set if the reference is in another interpreter.
        self._problem: Any = None  # What a kernel problem's file gives its solution.
        self._import_path = [entry for entry in sys.path if isinstance(entry, str)]

    def answer(self, method: str, request: dict[str, Any]) -> dict[str, Any]:
        try:
            if hasattr(self, method):
                result = getattr(self, method)(**request)
            elif "parent" in request:
                number = request.pop("id")
                parent = self.objects_by_id[request.pop("parent")]
                made = self.objects_by_id[number] = getattr(parent, method)(**request)
                result = made and made.describe()
            else:
                result = getattr(self.objects_by_id[request.pop("id")], method)(**request)
            return {"result": _core.view(result)}
        except UsageError as error:
            return {"usage": str(error)}
        except UnavailableError as error:
            return {"unavailable": str(error)}
        except RefusedError as error:
            return {"refused": str(error)}
        except MemoryError as error:
            return {"out_of_memory": str(error) or "MemoryError"}
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and any(error.name == f.package for f in FRAMEWORKS):
                return {"unavailable": str(UnavailableError.of(str(error.name)))}
            return {"raised": _explain(error)}

    def open(
        self,
        id: int,
        gradients: bool,
        device: str,
        may_generate: bool,
        trusts_remote_code: bool,
        prompts: list[str],
        path: str | None = None,
        key: str | None = None,
        context: Context | None = None,
    ) -> dict[str, Any]:
        self.setting.gradients = gradients
        if context and context["python"] != sys.executable:
            self._problem, context = context.get("problem"), None  # Another environment has other packages.
        if context:
            self._import_path = context["import_path"]
            sys.path += [entry for entry in self._import_path if entry not in sys.path]
        source = Path(path) if path else None
        if source is None:
            subject, example = self.objects[key or ""], None
        elif str(path).startswith("hf:") or source.is_dir():
            require("torch", "transformers")
            from .adapters.torch.pretrained import create_example, load_pretrained

            subject, example, source = load_pretrained(str(path), trusts_remote_code), None, None
            if self.setting.example is None and "parameters" not in (context or {}):
                example = create_example(subject, str(path), trusts_remote_code, prompts, may_generate)
        elif source.suffix.lower() == ".py":
            subject, example = self._run_file(source, context)
        else:
            subject, example = load_saved(source, self.setting)
        self._adopt_example(context, example)
        if may_generate and self.setting.example is None and "transformers" in sys.modules:
            from .adapters.torch.generation import create_generation_example, is_causal_language_model

            if is_causal_language_model(subject):
                if prompts:
                    raise UsageError("a prompt needs a reference with a tokenizer. Give it as hf:ID or as a directory")
                self.setting.example = create_generation_example(subject, [])
        model = self.objects_by_id[id] = adapter_for(subject, self.setting, example or self.setting.example)
        model.source = source if source and source.suffix.lower() == ".py" else None
        if device and not isinstance(model, NativeModel):
            model.move_to(device)
        if not self.models and self.setting.example and (context or {}).get("parameters") is None:
            self.setting.example.name_after(model.signature_source())
        model.problem = self._problem
        self.models.append(model)
        return model.describe()

    def checkpoint(self, path: str) -> Any:
        require("torch")
        from .adapters.torch.saved import read_checkpoint

        return read_checkpoint(path)

    def export_context(self) -> Context:
        return export_context(self.setting.example, bool(self.models), self._import_path) | {"problem": self._problem}

    def keep_context(self, context: Context) -> None:
        self.reference_context = context

    def fingerprint(self) -> str:
        return compute_fingerprint(self.files_read, [model.weights() for model in self.models])

    def submit(self, id: int, **run: Any) -> None:
        require("distributed")
        from ._cluster import Run

        self.objects_by_id[id] = Run(**run)

    def example(self) -> dict[str, Any] | None:
        example = self.setting.example
        if example is None:
            return None
        inputs: list[Tensor] = _core.view(example.tensors)
        specs = [
            {
                "name": name,
                "dtype": tensor.dtype,
                "axes": [axes[k]._asdict() if k in axes else {"size": size} for k, size in enumerate(tensor.shape)],
            }
            for name, tensor, axes in zip(example.names(), inputs, example.dynamic_axes(), strict=True)
        ]
        return {
            "specs": specs,
            "inputs": inputs,
            "strides": [tensor.strides for tensor in inputs],
            "infers_axes": example.infers_axes,
            "language_model": example.language_model,
        }

    def release(self, id: int) -> None:
        self.objects_by_id.pop(id, None)

    def package(self, name: str) -> dict[str, str]:
        return describe_package(name)

    def _adopt_example(self, context: Context | None, own: Example | None) -> None:
        """Every model of a check is called as the first that has an example is, and under its parameter names."""
        if self.setting.example is None:
            self.setting.example = import_example(context, own) if context else own
        if context and self.setting.example and context.get("parameters") is not None:
            self.setting.example.parameters = context["parameters"]

    def _run_file(self, path: Path, context: Context | None) -> tuple[Any, Example | None]:
        path = path.resolve()
        name = f"twinrun_model_{next(_module_numbers)}"
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        self.setting.cleanup.callback(_unload_modules, name, path.parent, set(sys.modules))
        # As when it runs as a script, the file can import its neighbours and sees no arguments of ours.
        self.setting.cleanup.callback(sys.path.remove, str(path.parent))
        sys.path.insert(0, str(path.parent))
        self.setting.seed(0)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        if "model" not in vars(module) and vars(module).keys() & {"Model", "ModelNew"}:
            require("torch")
            from .adapters.torch.kernel_files import load_problem_or_solution

            subject, example, self._problem = load_problem_or_solution(
                module, self.setting, (context or {}).get("problem") or self._problem
            )
            return subject, example
        if not callable(getattr(module, "model", None)):
            raise UsageError(f"{path.name} does not define model(). Add a function of that name that returns the model")
        if hasattr(module.model, "forward") and not isinstance(module.model, type):
            raise UsageError(f"in {path.name}, model is the model itself. Make it a function that returns the model")
        # Seeded again now that the frameworks are imported, so that random weights are the same in every process.
        self.setting.seed(0)
        subject = module.model()
        if not hasattr(module, "example"):
            return subject, None
        self.setting.seed(1)
        args = module.example()
        dynamic = getattr(module, "DYNAMIC", None)
        return subject, Example((), args, dynamic) if isinstance(args, Mapping) else Example(args, None, dynamic)


def _unload_modules(name: str, directory: Path, loaded_before: set[str]) -> None:
    """Removes a model file's module, and those that it imported from beside it, which another file may name too."""
    sys.modules.pop(name, None)
    for other in set(sys.modules) - loaded_before:
        file = getattr(sys.modules[other], "__dict__", {}).get("__file__") or ""
        package = directory / other.partition(".")[0]
        if Path(file).is_relative_to(package) or Path(file) == package.with_suffix(".py"):
            del sys.modules[other]


def _explain(error: BaseException) -> str:
    """The error with its root cause first, which a framework buries under advice, and the user's line."""
    root = error
    while root.__cause__ is not None:
        root = root.__cause__
    frames = [
        f for f in traceback.extract_tb(root.__traceback__) if "-packages" not in f.filename and "<" not in f.filename
    ]
    frames = [f for f in frames if not f.filename.startswith((str(Path(__file__).parent), sys.base_prefix + "/lib"))]
    location = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    message = str(root)
    if "Traceback of TorchScript" in message:
        message = message.strip().splitlines()[-1]
    return f"{type(root).__name__}{location}: {message}"


def serve() -> None:
    """The worker process of the command line."""
    sys.argv = sys.argv[:1]
    sys.stdout = sys.stderr  # Unbuffered, as this process ends by a signal.
    with contextlib.ExitStack() as cleanup:
        host = Host(Setting(cleanup, scratch=Path(_core.get_scratch_directory())), {})

        def note_reading(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and isinstance(arguments[0], (str, os.PathLike)) and not arguments[2] & os.O_ACCMODE:
                host.files_read.add(os.path.abspath(arguments[0]))

        sys.addaudithook(note_reading)
        _core.serve(host)
