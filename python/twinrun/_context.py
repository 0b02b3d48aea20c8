"""Carries the example call from one interpreter to another, so that both sides of a check are called alike."""

import io
import pickle
import sys
from typing import Any

from ._core import UsageError
from ._example import Example
from ._values import is_tensor

Context = dict[str, Any]


def export_context(example: Example | None, is_named: bool, import_path: list[str]) -> Context:
    """`is_named` says that the example has the parameter names of a model, which the other side has to keep."""
    context: Context = {"python": sys.executable, "import_path": import_path}
    if example is None:
        return context
    context["parameters"] = example.parameters if is_named else None
    # The tensors go apart from the rest, since reading them imports their framework.
    indices = {id(tensor): index for index, tensor in enumerate(example.tensors)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return indices.get(id(value)) if is_tensor(value) else None

    try:
        dynamic = None if is_named else example.dynamic
        Pickler(call := io.BytesIO()).dump((example.args, example.kwargs, dynamic, example.language_model))
        return context | {
            "call": call.getvalue(),
            "tensors": pickle.dumps(example.tensors),
            "count": len(example.tensors),
        }
    except Exception as error:
        return context | {"error": str(error)}


def import_example(context: Context, own: Example | None) -> Example | None:
    """The context's example. `own` is the model's, which lends its tensors, and stands in if that cannot be read."""
    if "parameters" not in context:
        return own
    try:
        if "error" in context:
            raise pickle.PicklingError(context["error"])
        is_alike = own is not None and context["parameters"] is not None and len(own.tensors) == context["count"]
        tensors = own.tensors if own and is_alike else pickle.loads(context["tensors"].tobytes())

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return tensors[index]

        return Example(*Unpickler(io.BytesIO(context["call"].tobytes())).load())
    except Exception as error:
        if own is not None and context["parameters"] is not None:
            return own
        raise UsageError(
            f"the example cannot be copied to the interpreter of the other side ({error}). "
            "Define example() in each .py file, or give the models as objects"
        ) from None
