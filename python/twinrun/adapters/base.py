"""What every adapter has in common. By itself, it runs any callable on NumPy arrays."""

import contextlib
import copy
import dataclasses
import importlib.util
import logging
import platform
import random
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._core import Tensor, UsageError, view
from .._example import Example
from .._process_state import mute_streams
from .._trees import exhaust_iterator, map_results
from .._values import is_tensor, to_numpy
from .references import list_numbers, list_referents


class UnavailableError(Exception):
    """A package or a device is missing."""

    @classmethod
    def of(cls, package: str) -> "UnavailableError":
        if package == "paddlefx":
            return cls(
                "paddlefx is not installed. On Python 3.11, run `pip install git+https://github.com/PFCCLab/paddlefx`"
            )
        package = "paddlepaddle" if package == "paddle" else package
        return cls(f"{package} is not installed. Run `pip install {package}`")


class RefusedError(Exception):
    """The inputs are outside what the model declares."""


Layout = tuple[Sequence[int], int]  # The strides, and the offset from an aligned address, in elements.


class Call(TypedDict):
    """One call, as the engine asks for it."""

    inputs: Sequence[Tensor]
    layouts: Sequence[Layout | None]  # None for a contiguous input.
    seed: int
    fresh: bool  # Whether the model starts from its initial state.
    sample: int  # The index of the sample that gives the arguments which are not tensors.


def require(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise UnavailableError.of(package)


@dataclasses.dataclass
class Setting:
    """What the models of one check share."""

    cleanup: contextlib.ExitStack  # Runs when the check ends.
    example: Example | None = None
    through: Callable[..., Any] | None = None  # Called with a model and its arguments, in place of the model.
    gradients: bool = False
    scratch: Path | None = None  # Holds the temporary directories of a process that may end without cleaning up.
    samples: Sequence[Example] = ()  # Those that were given as objects. The first is `example`.
    changed_model: "Model | None" = None  # The last call changed its state, which another model may share.
    _saved: set[str] = dataclasses.field(default_factory=set)

    def seed(self, seed: int) -> None:
        """Seeds the generator of each library that is in use. Their states are put back when the check ends."""
        self._save("random", random.getstate, random.setstate)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            self._save("numpy", numpy.random.get_state, numpy.random.set_state)
            numpy.random.seed(seed)
        if torch := sys.modules.get("torch"):
            self._save("torch", torch.get_rng_state, torch.set_rng_state)
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_initialized():
                self._save("cuda", torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all)
                torch.cuda.manual_seed_all(seed)
            elif self.scratch:  # This takes effect when CUDA starts, so it cannot be undone in the caller's process.
                torch.cuda.manual_seed_all(seed)

        if paddle := sys.modules.get("paddle"):
            self._save("paddle", paddle.get_rng_state, paddle.set_rng_state)
            paddle.seed(seed)
        if mindspore := sys.modules.get("mindspore"):
            self._save("mindspore", mindspore.get_rng_state, mindspore.set_rng_state)
            mindspore.manual_seed(seed)

    def directory(self) -> Path:
        """A new directory that lasts until the check ends."""
        if self.scratch:
            self.scratch.mkdir(0o700, exist_ok=True)
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="twinrun-", dir=self.scratch)))

    def _save(self, name: str, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        if name not in self._saved:
            self._saved.add(name)
            self.cleanup.callback(put, get())


class Model:
    """A model that the engine calls with a flat list of tensors."""

    framework = "python"

    def __init__(self, function: Any, setting: Setting, example: Example | None = None) -> None:
        self.function = function
        self.setting = setting
        self.source: Path | None = None  # The .py file that defines it.
        self.problem: Any = None  # The arguments and weights that it was made with, if it solves a kernel problem.
        self._example = example
        self._sample_index = 0
        self._returned: Any = None

    @property
    def example(self) -> Example | None:
        return self._example or self.setting.example

    def describe(self) -> dict[str, Any]:
        return {
            "framework": self.framework,
            "runtime": "python",
            "version": platform.python_version(),
            "location": sys.executable,
            "training": False,
            "flat_outputs": False,
            "shares_random_state": True,
            "random_state_remedy": "",
            "accepts_strides": False,
            "state_names": [],
            "notes": [],
        }

    def signature_source(self) -> Any:
        return self.function

    def native(self, tensor: Tensor, like: Any = None) -> Any:
        """A copy in this framework's type. `like` is the example's tensor in that place."""
        return to_numpy(tensor)

    def apply_layout(self, tensor: Any, layout: Layout) -> Any:
        """The same values with these strides, where the framework has strides."""
        return tensor

    def detached(self, leaf: Any) -> Any:
        """A copy of one result, which no later call can change."""
        return copy.deepcopy(leaf) if is_tensor(leaf) else leaf

    def reset(self) -> None:
        """Puts the model's state back to what it was at the start."""

    def inspect_call(self) -> dict[str, Any]:
        """What the session has done so far beside computing outputs."""
        return {"state": None, "has_changed_state": False, "fallback": "", "memory_error": ""}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Trials overflow and divide by zero on purpose.
            yield

    def natives(self, inputs: Sequence[Tensor]) -> list[Any]:
        likes = self.example.tensors if self.example else [None] * len(inputs)
        return [self.native(tensor, like) for tensor, like in zip(inputs, likes, strict=True)]

    def arguments(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        is_further = not self._example and 0 < self._sample_index < len(self.setting.samples)
        example = self.setting.samples[self._sample_index] if is_further else self.example
        return example.fill(tensors) if example else (tuple(tensors), {})

    def call(self, tensors: Sequence[Any]) -> Any:
        args, kwargs = self.arguments(tensors)
        if self.setting.through:
            return exhaust_iterator(self.setting.through(self.function, *args, **kwargs))
        return exhaust_iterator(self.function(*args, **kwargs))

    def compute(self, tensors: Sequence[Any]) -> Any:
        """All that is compared of one call."""
        return self.with_gradients(tensors) if self.setting.gradients else self.call(tensors)

    def with_gradients(self, tensors: Sequence[Any]) -> Any:
        raise UnavailableError(f"gradients of a {self.framework} model cannot be compared")

    def gradient_tree(self, outputs: Any, inputs: dict[int, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        names = self.example.names() if self.example else None
        return {
            "output": outputs,
            "input_gradients": {names[k] if names else f"input_{k}": gradient for k, gradient in inputs.items()},
            "parameter_gradients": parameters,
        }

    def example_for(self, inputs: Sequence[Tensor] | None) -> Example:
        """A copy of the example for a conversion to run, in which a tensor given twice is still one tensor."""
        if inputs is not None:
            tensors = self.natives(inputs)
            return self.example.with_tensors(tensors) if self.example else Example(tensors)
        if self.example is None:
            raise UsageError(
                "a conversion needs example inputs. Define example() beside model(), or give --inputs (args= in Python)"
            )
        copies = {id(tensor): self.native(view(tensor), tensor) for tensor in self.example.tensors}
        return self.example.with_tensors([copies[id(tensor)] for tensor in self.example.tensors])

    def example_tensors(self) -> list[Any]:
        return self.example.tensors if self.example else []

    def move_to(self, device: str) -> None:
        if device.lower() != "cpu":
            raise UnavailableError(f"a plain callable cannot be moved to {device}")

    def weights(self) -> Any:
        """A tree of the tensors that the model holds."""
        return None

    def layer_calls(self, call: Call) -> Any:
        return None

    def prepare(self, call: Call) -> list[Any]:
        if call["fresh"]:
            changed_model, self.setting.changed_model = self.setting.changed_model, None
            if changed_model not in (None, self):
                changed_model.reset()
            self.reset()
            self._returned = None
        self._sample_index = call["sample"]
        self.setting.seed(call["seed"])
        pairs = zip(self.natives(call["inputs"]), call["layouts"], strict=True)
        return [self.apply_layout(tensor, layout) if layout else tensor for tensor, layout in pairs]

    def run(self, call: Call) -> dict[str, Any]:
        tensors = self.prepare(call)
        with self.running():
            returned = self.compute(tensors)
            effects = self.inspect_call()
        if effects["has_changed_state"]:
            self.setting.changed_model = self
        earlier, self._returned = self._returned, returned
        outputs = map_results(self.detached, returned)
        return effects | {"outputs": outputs, "inputs": tensors, "earlier": self.read_earlier_outputs(earlier)}

    def read_earlier_outputs(self, outputs: Any) -> Any:
        return map_results(self.detached, outputs)

    def create_float64_model(self) -> "Model | None":
        return _WideArrays(self.function, self.setting, self._example)

    def record(self, call: Call, fine: bool) -> Any:
        return None

    def list_literals(self) -> list[float]:
        return list_numbers(list_referents(self.function, ()))

    def list_branches(self, call: Call) -> list[dict[str, Any]]:
        return []

    def save(self) -> dict[str, Any] | None:
        return None


class _WideArrays(Model):
    def native(self, tensor: Tensor, like: Any = None) -> Any:
        array = to_numpy(tensor)
        return array.astype("float64") if "float" in tensor.dtype else array


class NativeModel(Model):
    """A model that a native runtime runs. `reply` tells the engine where to find it."""

    def __init__(self, setting: Setting, **reply: Any) -> None:
        super().__init__(None, setting)
        self.reply = reply

    def describe(self) -> dict[str, Any]:
        return {"framework": "onnx", **self.reply}


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Converters print and log their progress, which would bury the report."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        with mute_streams(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
