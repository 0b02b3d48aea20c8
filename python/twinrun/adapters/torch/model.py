"""Runs and converts PyTorch models, and callables that take torch tensors."""

import contextlib
import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from ... import _core
from ..._core import Tensor
from ..._example import Example
from ..._trees import map_results, tensors_in
from ..base import Call, Layout, Model, NativeModel, RefusedError, Setting, UnavailableError, quiet, require
from ..references import list_numbers, list_referents
from . import saved, targets
from .branches import Branches
from .copies import has_compiled_part, is_compiled, modules_in, private_copy
from .device import run_on_device
from .dynamo import CompilerWatch
from .formats import describe_formats
from .generation import Step, compute_logits
from .memory import GuardedMemory, copy_like, copy_with_layout, imitate_layout
from .recording import Recording
from .state import Snapshot

# How an exported program says that an input is outside the shapes it was exported for.
_GUARD = re.compile(r"Guard failed|Expected input at |input_handles\[\d+\]: (unmatched|dim value)")
# These convert the code and keep its signature. The others follow tensors through one call.
_KEEP_SIGNATURE = ("script", "freeze", "compile", "static-runtime")
_NEEDS = {"onnx": ("onnx", "onnxscript"), "onnx-legacy": ("onnx",), "openvino": ("openvino",)}
_COMPILED_RANDOM_REMEDY = 'Compile with options={"fallback_random": True}, or call eval() on the model'
_OUT_OF_MEMORY = re.compile(r"DefaultCPUAllocator: |CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_TRACED_STATE_NOTE = 'the conversion itself changed state such as "{}", so only its effect on outputs was compared'
_PROTOBUF_LIMIT = 2**31 - 2**27


class Flat(torch.nn.Module):
    """A model as a module of positional tensors, which every conversion accepts."""

    def __init__(self, model: Any, example: Example) -> None:
        super().__init__()
        self.model = model
        self.used = torch.nn.ModuleList([] if isinstance(model, torch.nn.Module) else modules_in(model))
        self.fill, self.count = example.fill, len(example.tensors)
        self.training = getattr(model, "training", any(module.training for module in self.used))

    def forward(self, *tensors: torch.Tensor) -> Any:
        args, kwargs = self.fill([tensors[k] for k in range(self.count)])
        return self.model(*args, **kwargs)


class TorchModel(Model):
    framework = "torch"

    def __init__(self, function: Any, setting: Setting, example: Example | None = None, made_from: Any = None) -> None:
        self.exported = function if isinstance(function, torch.export.ExportedProgram) else None
        super().__init__(self.exported.module() if self.exported else function, setting, example)
        self.recipe: saved.Recipe | None = None  # How to make it again from source, if it was converted.
        self.files: dict[str, bytes] = {}  # Source that defines it, if it is a subgraph of another.
        self.modules = modules_in(self.function)
        self.device: torch.device | None = None  # Where it was moved to.
        self.wrappers: tuple[str, ...] = ()  # What its conversion put before the names of its parameters.
        self.traced_state: set[str] = set()  # What its conversion changed by calling it, and so starts elsewhere.
        # A conversion can go on using tensors of the model that it was made from.
        self._snapshot = Snapshot([self.function, made_from])
        self._compiler = CompilerWatch() if has_compiled_part(self.function) else None
        self.must_compile = is_compiled(self.function)
        self._memory: GuardedMemory | None = None  # Set once the model is known to call a kernel of its own.
        # TorchScript keeps the attributes that it assigns out of Python's sight.
        assigns = isinstance(function, torch.jit.ScriptModule) and "prim::SetAttr" in str(function.inlined_graph)
        self._pristine = copy.deepcopy(function) if assigns else None

    @classmethod
    def of(cls, subject: Any, setting: Setting) -> "TorchModel":
        if isinstance(subject, torch.export.ExportedProgram):
            model = cls(private_copy(subject.module()), setting)
            model.exported = subject
            return model
        model = cls(private_copy(subject), setting)
        if model.function is subject:
            setting.cleanup.callback(model._restore_for_caller)
        return model

    def _restore_for_caller(self) -> None:
        with contextlib.suppress(torch.AcceleratorError):  # After a device-side assert, the tensors are lost anyway.
            self._snapshot.restore(is_thorough=True)

    def describe(self) -> dict[str, Any]:
        schema = getattr(getattr(self.function, "forward", None), "schema", None)
        arguments = schema.arguments[1:] if schema and not self.example else []
        return super().describe() | {
            "runtime": "torch",
            "version": str(torch.__version__),
            "location": str(Path(torch.__file__).parent),
            **describe_formats(self.modules),
            "inputs": [
                {"name": a.name, "dtype": "float32", "axes": None} for a in arguments if not a.has_default_value()
            ],
            "training": self._is_training,
            "shares_random_state": not self._compiler,
            "random_state_remedy": _COMPILED_RANDOM_REMEDY if self._compiler else "",
            "accepts_strides": not self._compiler
            and not self._is_exported
            and not isinstance(self.function, torch.jit.ScriptModule),
            "state_names": list(self._list_state()),
            "notes": [_TRACED_STATE_NOTE.format(min(self.traced_state))] if self.traced_state else [],
        }

    @property
    def _is_training(self) -> bool:
        return not self.exported and any(getattr(module, "training", False) for module in self.modules)

    @property
    def _is_package(self) -> bool:
        return type(self.function).__name__ in ("AOTICompiledModel", "_Package")

    @property
    def _is_exported(self) -> bool:
        return (
            self._is_package
            or any(
                (isinstance(module, torch.fx.GraphModule) and hasattr(module, "range_constraints"))
                or hasattr(module, "_guards_fn")
                for module in self.modules
            )
            or self.exported is not None
        )

    def list_named_modules(self) -> Iterator[tuple[str, torch.nn.Module]]:
        """Each module, under the path that it has in the model that this one was converted from."""
        class_names = [type(root).__name__ for root in self.modules]
        for class_name, root in zip(class_names, self.modules, strict=True):
            # The order of a closure's modules means nothing, so only their classes can pair them with the other side's.
            prefix = f"{class_name}." if len(class_names) > 1 else ""
            for path, module in root.named_modules() if class_names.count(class_name) == 1 else ():
                yield (prefix + self._original_name(f"{path}." if path else "")).removesuffix("."), module

    def _list_state(self) -> dict[str, torch.Tensor]:
        state: dict[str, torch.Tensor] = {}
        for path, module in self.list_named_modules():
            transient = getattr(module, "_non_persistent_buffers_set", ())
            for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
                if name not in transient:
                    state[f"{path}.{name}".removeprefix(".")] = tensor
        names = {id(tensor): name for name, tensor in state.items()}
        for optimizer in self._snapshot.optimizers:
            for parameter, entries in optimizer.state.items():
                for key, value in entries.items() if id(parameter) in names else ():
                    if isinstance(value, torch.Tensor):
                        state[f"{type(optimizer).__name__}[{names[id(parameter)]}].{key}"] = value
        return {name: tensor for name, tensor in state.items() if name not in self.traced_state}

    def inspect_call(self) -> dict[str, Any]:
        state, has_changed_state = self._snapshot.find_changes(self._list_state)
        return {
            "state": state,
            "has_changed_state": has_changed_state or self._pristine is not None,
            "fallback": "",
            "memory_error": self._memory.find_error() if self._memory else "",
        }

    def run(self, call: Call) -> dict[str, Any]:
        reply = super().run(call)
        if self.must_compile and not (self._compiler and self._compiler.has_run):
            reply["fallback"] = "torch.compile has compiled no graph, so the model ran eagerly"
        return reply

    def compute(self, tensors: Sequence[Any]) -> Any:
        is_guarded = self._memory and not torch._C._len_torch_dispatch_stack()
        with self._memory.create_mode() if self._memory and is_guarded else contextlib.nullcontext():
            return super().compute(tensors)

    def call(self, tensors: Sequence[Any]) -> Any:
        facts = self.example and self.example.language_model
        return compute_logits(self.function, facts, tensors) if facts else super().call(tensors)

    def prepare(self, call: Call) -> list[Any]:
        tensors = super().prepare(call)
        if not self._memory:
            return tensors
        self._memory = GuardedMemory()
        return [self._memory.guard_input(tensor) for tensor in tensors]

    def read_earlier_outputs(self, outputs: Any) -> Any:
        try:
            return map_results(self.detached, outputs)
        except RuntimeError as error:
            if "CUDAGraphs" not in str(error):
                raise
            return None  # PyTorch forbids reading them, so that they cannot be read wrong.

    def signature_source(self) -> Any:
        return getattr(self.function, "forward", self.function)

    def native(self, tensor: Tensor, like: Any = None) -> torch.Tensor:
        result = torch.from_dlpack(tensor.dlpack())
        parameter = next((p for module in self.modules for p in module.parameters()), None)
        if (
            parameter is not None
            and parameter.dtype in (torch.float16, torch.bfloat16)
            and result.dtype is torch.float32
        ):
            uniform = all(p.dtype is parameter.dtype for module in self.modules for p in module.parameters())
            result = result.to(parameter.dtype) if uniform else result
        return result.to(self._choose_device(like, parameter) or result.device, copy=True)

    def _choose_device(self, like: Any, parameter: torch.Tensor | None) -> torch.device | None:
        """An example that already uses the model's device may keep some tensors, such as lengths, on the host."""
        device = self.device or (None if parameter is None else parameter.device)
        uses_device = device is None or any(getattr(t, "device", None) == device for t in self.example_tensors())
        if uses_device and isinstance(like, torch.Tensor):
            return like.device
        return device

    def apply_layout(self, tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
        strides, offset = layout
        if tensor.numel() == 0 or (list(tensor.stride()) == list(strides) and offset == 0):
            return tensor
        return copy_with_layout(tensor, strides, offset)[0]

    def detached(self, leaf: Any) -> Any:
        return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else super().detached(leaf)

    def reset(self) -> None:
        self._snapshot.restore()
        if self._pristine is not None:
            self.function = copy.deepcopy(self._pristine)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(super().running())
            stack.enter_context(torch.set_grad_enabled(self.setting.gradients or self.setting.through is not None))
            if self._compiler:
                stack.enter_context(self._compiler.watch_call())
            try:
                with run_on_device():
                    yield
            except (AssertionError, RuntimeError) as error:
                if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                    raise MemoryError(str(error)) from error
                if self._is_exported and _GUARD.search(str(error)):
                    raise RefusedError(f"it was exported for other shapes: {error}") from error
                raise

    def create_float64_model(self) -> "TorchModel | None":
        self.reset()
        wide = private_copy(self.function)
        if self.modules and wide is self.function:
            return None
        for module in modules_in(wide):
            module.double()
        return _Wide(wide, self.setting, self._example)

    def record(self, call: Call, fine: bool) -> Any:
        if self._compiler or self._is_package:
            return None
        recording = _CuttableRecording(self, self.modules, self.list_named_modules(), self.prepare(call), fine)
        if recording.calls_opaque_kernel and not self._memory:
            self._memory = GuardedMemory()
        return recording

    def list_literals(self) -> list[float]:
        modules = [m for root in self.modules for m in root.modules() if not type(m).__module__.startswith("torch.")]
        # A buffer may be a cache, which is as long as one of its axes.
        sizes = [max(buffer.shape, default=0) for module in modules for buffer in module.buffers(recurse=False)]
        return list_numbers([*list_referents(self.function, torch.nn.Module), *modules, *sizes])

    def list_branches(self, call: Call) -> list[dict[str, Any]]:
        tensors = self.prepare(call)
        with self.running(), Branches(tensors) as branches:
            self.call(tensors)
        return list(branches.found.values())

    def invert_branch(self, call: Call, source: str) -> Any:
        tensors = self.prepare(call)
        with self.running(), Branches(tensors, source):
            outputs = self.call(tensors)
        return map_results(self.detached, outputs)

    def convert(self, target: str, example: Sequence[Tensor] | None, device: str) -> Model:
        require(*_NEEDS.get(target, ()))
        self.reset()
        if self.example and self.example.language_model and not target.startswith("compile"):
            if target not in _NEEDS:
                raise UnavailableError("it cannot keep a cache. Use onnx, openvino or compile, or give example inputs")
            step = Step(self.function, self.example.language_model)
            return TorchModel(step, self.setting, step.create_example()).convert(target, None, device)
        model = private_copy(self.function)
        is_parallel = target.startswith("data-parallel-")
        placed = TorchModel(model, self.setting, self._example)
        if device or is_parallel:
            placed.move_to(device or "cuda")
        given = placed.example_for(example)
        names, axes = given.names(), given.axis_names()
        method = target.removeprefix("data-parallel-")
        keeps_signature = method.partition(":")[0] in _KEEP_SIGNATURE
        is_direct = keeps_signature or (
            given.is_flat and isinstance(model, torch.nn.Module) and _is_complete(given, target)
        )
        subject = model if is_direct else Flat(model, given)
        size = sum(tensor.nbytes for tensor in self.weights())
        directory = self.setting.directory() if size > _PROTOBUF_LIMIT or target == "openvino" else None

        self.setting.seed(0)
        with quiet(), run_on_device():
            converted = targets.convert(method, subject, tuple(given.tensors), names, axes, directory)
        if target == "static-runtime":
            return NativeModel(
                self.setting, static_model={"module": converted, "args": list(given.args), "kwargs": given.kwargs}
            )
        if isinstance(converted, Path):
            return NativeModel(self.setting, path=str(converted))
        if isinstance(converted, bytes):
            return NativeModel(self.setting, onnx=converted, directory=directory and str(directory))
        converted = torch.nn.DataParallel(converted) if is_parallel else converted
        result = TorchModel(converted, self.setting, self._example if keeps_signature else given.flat(), model)
        result.device = placed.device
        result.traced_state = set(placed.inspect_call()["state"])
        result.wrappers = ("module.",) * is_parallel + ("model.",) * (not is_direct)
        if is_direct and given.is_flat and (self.source or self.files) and not placed.device:
            files = self.files or {"model.py": Path(self.source or "").read_bytes()}
            result.recipe = saved.Recipe(files, target, names, axes)
        result.must_compile = method.startswith("compile")
        if result.must_compile:
            result._compile_now(given)
        return result

    def move_to(self, device: str) -> None:
        try:
            self.device = torch.empty(0, device=device.lower().replace("gpu", "cuda")).device
        except (RuntimeError, AssertionError) as error:
            raise UnavailableError(f"PyTorch has no device {device} here: {str(error).splitlines()[0]}") from None
        for module in self.modules:
            module.to(self.device)
        self._snapshot = Snapshot([self.function])

    def weights(self) -> list[torch.Tensor]:
        return [t for module in self.modules for t in module.state_dict().values() if isinstance(t, torch.Tensor)]

    def with_gradients(self, tensors: Sequence[Any]) -> Any:
        leaves = {
            k: t.detach().requires_grad_() for k, t in enumerate(tensors) if t.is_floating_point() or t.is_complex()
        }
        named = {
            self._original_name(name): p for m in self.modules for name, p in m.named_parameters() if p.requires_grad
        }
        # Copies, since a model may change its inputs in place, which autograd forbids for a leaf.
        outputs = self.call([copy_like(leaves[k]) if k in leaves else tensor for k, tensor in enumerate(tensors)])
        ends = [tensor for tensor in tensors_in(outputs) if isinstance(tensor, torch.Tensor) and tensor.requires_grad]
        weights = [
            torch.from_dlpack(_core.cotangent(list(end.shape), k).dlpack()).to(end) for k, end in enumerate(ends)
        ]
        strided = next((leaf for leaf in leaves.values() if not leaf.is_contiguous()), None)
        if strided is not None:
            weights = [imitate_layout(weight, strided) for weight in weights]
        sources = [*leaves.values(), *named.values()]
        gradients = torch.autograd.grad(ends, sources, weights, allow_unused=True) if ends else [None] * len(sources)
        inputs = {
            k: torch.zeros_like(leaf) if g is None else g
            for (k, leaf), g in zip(leaves.items(), gradients, strict=False)
        }
        parameters = {name: g for name, g in zip(named, gradients[len(leaves) :], strict=True) if g is not None}
        return self.gradient_tree(outputs, inputs, parameters)

    def _original_name(self, parameter: str) -> str:
        parameter = parameter.replace("_orig_mod.", "")
        for prefix in self.wrappers:
            parameter = parameter.removeprefix(prefix)
        return re.sub(r"^used\.\d+\.", "", parameter) if self.wrappers else parameter

    def _compile_now(self, example: Example) -> None:
        """Compiles for the example, so that a compiler's error is the conversion's and not a finding."""
        try:
            with self.running():
                self.compute(example.tensors)
        except torch._dynamo.exc.TorchDynamoException:
            raise
        except Exception:
            return  # The model's own error, which the first trial will meet again.

    def save(self) -> dict[str, Any] | None:
        self.reset()
        if self.setting.gradients or self.setting.through:
            return None
        tensors = (*self.weights(), *self.example_tensors())
        device = str(self.device or next((t.device for t in tensors if isinstance(t, torch.Tensor)), "cpu"))
        if self.recipe:
            return saved.from_recipe(self.recipe, device)
        if self._memory and (not self.example or self.example.is_flat):
            return saved.from_source(self.function, self.source, self.problem, device)
        return (
            saved.from_object(self.exported or self.function, device)
            if not self.example or self.example.is_flat
            else None
        )


class _CuttableRecording(Recording):
    def cut(self, **subgraph: Any) -> TorchModel:
        from .subgraph import write_subgraph

        setting = self.model.setting
        if setting.gradients or setting.through:
            raise UnavailableError("a subgraph of a backward pass or of a function of the model is not a model")
        module, example, files = write_subgraph(self, **subgraph)
        model = TorchModel(module, setting, example)
        model.files = files
        return model


class _Wide(TorchModel):
    def native(self, tensor: Tensor, like: Any = None) -> torch.Tensor:
        result = super().native(tensor, like)
        if result.is_complex():
            return result.to(torch.complex128)
        return result.double() if result.is_floating_point() else result

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with super().running():
                yield
        finally:
            torch.set_default_dtype(default)


def _is_complete(example: Example, target: str) -> bool:
    """Whether the example gives every argument. fx would take one left to its default for a tensor."""
    return target != "fx" or len(example.parameters) <= len(example.args)
