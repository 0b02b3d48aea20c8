"""twinrun reads ONNX's wire format itself. The `onnx` package is the reference for what a tensor holds."""

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper, numpy_helper

import twinrun

TYPE_NAMES = (
    "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE COMPLEX64 "
    "FLOAT8E4M3FN FLOAT8E5M2"
)


@pytest.mark.parametrize("type_name", TYPE_NAMES.split())
@pytest.mark.parametrize("storage", ["raw", "typed field", "external"])
def test_tensor_is_read_as_onnx_reads_it(type_name, storage):
    code = getattr(TensorProto, type_name)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    for shape in [(), (2, 3, 4)]:
        values = np.random.default_rng(code).uniform(0 if dtype.kind == "u" else -100, 100, shape).astype(dtype)
        tensor = numpy_helper.from_array(values, "x")
        if storage == "typed field":
            tensor = helper.make_tensor("x", code, shape, values.ravel())
        if storage == "external":
            with open("data", "wb") as file:
                file.write(b"before" + tensor.raw_data + b"after")
            onnx.external_data_helper.set_external_data(tensor, "data", len(b"before"), len(tensor.raw_data))
            tensor.ClearField("raw_data")
        onnx.save_tensor(tensor, "actual.pb")
        array = numpy_helper.to_array(onnx.load_tensor("actual.pb"), ".")
        expected = torch.frombuffer(bytearray(array.tobytes()), dtype=getattr(torch, dtype.name)).reshape(shape)
        safetensors.torch.save_file({"x": expected}, "expected.safetensors")
        assert twinrun.diff("expected.safetensors", "actual.pb", rtol=0, atol=0).verdict == "same"
