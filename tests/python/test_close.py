"""`assert_close` beside PyTorch's, and `compare`."""

import collections
import dataclasses
import re
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch

import twinrun
from twinrun import _core

x = torch.arange(6.0).reshape(2, 3)
Point = collections.namedtuple("Point", "x y")
Swapped = collections.namedtuple("Swapped", "y x")
NAN = float("nan")
PACKED = torch.arange(256).to(torch.uint8)


@dataclasses.dataclass
class Timed:
    value: torch.Tensor
    seconds: float = dataclasses.field(compare=False)


def make_coo(indices, values, size=3):
    return torch.sparse_coo_tensor(indices, values, (size, size), check_invariants=True)


def quantize(tensor, scale=0.1, dtype=torch.qint8):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.quantize_per_tensor(tensor, scale, 0, dtype)


CASES = {
    "equal": (x, x.clone(), {}),
    "close": (x + 1e-6, x, {}),
    "far": (x + 1e-3, x, {}),
    "tolerances": (x + 1e-3, x, {"rtol": 0, "atol": 1e-2}),
    "one tolerance": (x, x, {"rtol": 1e-3}),
    "shape": (x[None], x, {}),
    "dtype": (x.double(), x, {}),
    "dtype off": (x.double(), x, {"check_dtype": False}),
    "stride": (x.T.contiguous().T, x, {"check_stride": True}),
    "stride off": (x.T.contiguous().T, x, {}),
    "layout": (x.to_sparse(), x, {}),
    "layout off": (x.to_sparse(), x, {"check_layout": False}),
    "sparse": (x.to_sparse(), x.to_sparse(), {}),
    "sparse far": ((x * 2).to_sparse(), x.to_sparse(), {}),
    "device": (x.to("meta"), x, {}),
    "meta": (x.to("meta"), x.to("meta"), {}),
    "quantised": (quantize(x), quantize(x), {}),
    "quantised far": (quantize(x + 1), quantize(x), {}),
    "quantised and not": (quantize(x, 1.0), x, {}),
    "subclass": (torch.nn.Parameter(x), x, {}),
    "subclass off": (torch.nn.Parameter(x), x, {"allow_subclasses": False}),
    "nan": (x / 0, x / 0, {}),
    "equal nan": (x / 0, x / 0, {"equal_nan": True}),
    "conjugate": ((x * 1j).conj(), x * -1j, {}),
    "conjugate far": ((x * 1j).conj(), x * 1j, {}),
    "booleans": (x > 1, x > 2, {}),
    "large integers": (torch.tensor([2**62 + 1]), torch.tensor([2**62]), {}),
    "floats": (1.0 + 1e-9, 1.0, {}),
    "floats far": (1.1, 1.0, {}),
    "int and float": (1, 1.0, {}),
    "int and float, dtype off": (1, 1.0, {"check_dtype": False}),
    "complex": (1 + 2j, 1 + 2.1j, {}),
    "none": ([None, x], [None, x], {}),
    "none and tensor": (None, x, {}),
    "list and tensor": ([x], x, {}),
    "unknown type": (object(), object(), {}),
    "list and tuple": ([x, 1], (x, 1), {}),
    "named tuple": (Point(x, x), (x, x + 1), {}),
    "lengths": ([x], [x, x], {}),
    "keys": ({"a": x}, {"b": x}, {}),
    "ordered": (collections.OrderedDict(b=x, a=x + 1), {"a": x + 1, "b": x}, {}),
    "arrays": (x.numpy(), x.numpy() + 1, {}),
    "array scalars": (np.float32(1), np.float32(1), {}),
    "empty": (x[:0], x[:0], {}),
    "named tuples by position": (Point(x, x + 1), Swapped(x, x + 1), {}),
    "named tuples not by name": (Point(x, x + 1), Swapped(x + 1, x), {}),
    "booleans take no tolerance": (True, False, {"rtol": 0, "atol": 2}),
    "array booleans take no tolerance": (np.True_, False, {"rtol": 0, "atol": 2}),
    "array scalars are numbers": (np.float16(1), np.float16(1.001), {}),
    "array integers of two widths": (np.int32(1), np.int64(1), {}),
    "array scalar and number": (np.float32(1), 1.0, {"allow_subclasses": False}),
    "complex and float": (1 + 0j, 1.0, {}),
    "complex and float, dtype off": (1 + 0j, 1.0, {"check_dtype": False}),
    "equal keys": ({np.int64(1): x, (2.0, True): x}, {1: x, (2, 1): x}, {}),
    "equal keys far": ({1.0: x}, {1: x + 1}, {}),
    "additional key": ({1.0: x, 2.0: x}, {1: x}, {}),
    "lengths beside a sparse tensor": ([x.to_sparse(), x], [x.to_sparse()], {}),
    "complex nan": (
        {"a": [torch.tensor([complex(NAN, 1), 2])]},
        {"a": [torch.tensor([complex(1, NAN), 2])]},
        {"equal_nan": True},
    ),
    "complex nan far": (torch.tensor([complex(NAN, 1), 2]), torch.tensor([complex(1, NAN), 3]), {"equal_nan": True}),
    "complex nan and number": (complex(NAN, 1), 1 + 1j, {"equal_nan": True}),
    "meta, device off": (x.to("meta"), x, {"check_device": False}),
    "meta shape": (x.T.to("meta"), x.to("meta"), {}),
    "meta dtype": (x.double().to("meta"), x.to("meta"), {}),
    "unsupported layout": (x.to_mkldnn(), x, {}),
    "layout off far": (x.to_sparse(), (x + 1).to_sparse_csr(), {"check_layout": False}),
    "too large to be dense": (make_coo([[5], [7]], [1.0], 10**9), make_coo([[5], [7]], [1.0], 10**9), {}),
    "float4": (PACKED.view(torch.float4_e2m1fn_x2), PACKED.clone().view(torch.float4_e2m1fn_x2), {}),
    "float4 and bytes": (PACKED.view(torch.float4_e2m1fn_x2), PACKED, {}),
    "bcomplex32": (x.to(torch.bcomplex32), x.to(torch.bcomplex32), {}),
    "bcomplex32 and complex64": (x.to(torch.bcomplex32), x.to(torch.complex64), {}),
    "field that is not compared": (Timed(x, 1.0), Timed(x.clone(), 2.0), {}),
    "field that is compared": (Timed(x, 1.0), Timed(x + 1, 1.0), {}),
    "zero tensor": (torch._efficientzerotensor(2, 3)[1:], x[1:] * 0, {}),
    "zero tensor far": (torch._efficientzerotensor(2, 3), x, {}),
}


def get_outcome(function, actual, expected, options):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function(actual, expected, **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.parametrize("name", CASES)
def test_same_outcome_as_pytorch(name):
    assert get_outcome(twinrun.assert_close, *CASES[name]) is get_outcome(torch.testing.assert_close, *CASES[name])


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.int32]
)
def test_random_views_count_the_mismatches_that_pytorch_does(dtype):
    for _ in range(20):
        shape = torch.randint(1, 40, (3,)).tolist()
        expected = (torch.randn(shape) * 50).to(dtype).permute(torch.randperm(3).tolist())[::2]
        actual = (expected + (torch.rand(expected.shape) < 0.01) * 8).to(dtype).contiguous()
        assert twinrun.compare(actual, expected).mismatches == (actual != expected).sum()


def test_message_keeps_the_lines_that_people_match_on():
    messages = []
    for function in (twinrun.assert_close, torch.testing.assert_close):
        with pytest.raises(AssertionError) as raised:
            function({"a": [x + torch.eye(2, 3) * x]}, {"a": [x]})
        messages.append(str(raised.value).splitlines())
    ours, theirs = messages
    assert [line.replace("4.0", "4").replace("1.0 ", "1 ") for line in theirs] == [
        line for line in ours if not line.startswith("  at")
    ]


def get_first_line(function, actual, expected):
    with pytest.raises(AssertionError) as raised:
        function(actual, expected)
    return str(raised.value).splitlines()[0].rstrip(".")


def assert_same_first_line(actual, expected):
    assert get_first_line(twinrun.assert_close, actual, expected) == get_first_line(
        torch.testing.assert_close, actual, expected
    )


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse_tensors_compare_by_structure(layout):
    def to_sparse(dense):
        return dense.to_sparse(
            layout=getattr(torch, f"sparse_{layout}"), blocksize=(1, 1) if layout[0] == "b" else None
        )

    dense = torch.tensor([[1.0, 0, 0], [0, 2, 0], [0, 0, 0]])
    twinrun.assert_close(to_sparse(dense + dense * 1e-7), to_sparse(dense))
    for other in (dense * 2, dense.roll(1, 0), dense.roll(1, 1), dense[[1, 0, 2]], dense + 1):
        assert_same_first_line(to_sparse(other), to_sparse(dense))


def test_structure_matters_to_assert_close_and_not_to_compare():
    ordered = make_coo([[0, 1], [0, 1]], [1.0, 2.0])
    for other in (
        make_coo([[1, 0], [1, 0]], [2.0, 1.0]),
        make_coo([[0, 1, 1], [0, 1, 1]], [1.0, 1.0, 1.0]),
        ordered.to_dense().to_sparse(1),
    ):
        assert_same_first_line(other, ordered)
        assert twinrun.compare(other, ordered).verdict == "same"


def test_quantized_tensors_and_booleans_are_named():
    assert_same_first_line(quantize(x + 1), quantize(x))
    assert_same_first_line(True, False)


def test_attribute_and_value_failures_are_all_reported():
    with pytest.raises(AssertionError, match=r"(?s)'layout'.*item \[0\].*not close.*item \[1\]"):
        twinrun.assert_close([x.to_sparse(), x + 1], [x, x])


@pytest.mark.parametrize("index", [0, 5, 6, 13])
def test_float8_message_names_the_first_mismatch(index):
    actual = torch.ones(15)
    actual[index], actual[14] = 2, 64
    sides = (side.reshape(5, 3).to(torch.float8_e5m2).T.contiguous().T for side in (actual, torch.ones(15)))
    with pytest.raises(AssertionError, match=re.escape(f"first mismatched element is at index {divmod(index, 3)}")):
        twinrun.assert_close(*sides)


def test_float4_compares_by_value():
    codes = np.stack([PACKED.numpy() & 15, PACKED.numpy() >> 4], -1)
    expected = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert twinrun.compare(PACKED.view(torch.float4_e2m1fn_x2), expected, rtol=0, atol=0).verdict == "same"


def test_paddle_float8_compares_by_value():
    import paddle

    for name in ("float8_e4m3fn", "float8_e5m2"):
        twinrun.assert_close(
            paddle.to_tensor([0.5, -3.0]).astype(name), torch.tensor([0.5, -3]).to(getattr(torch, name))
        )


class Doubled(torch.Tensor):
    """A wrapper subclass, which has no storage."""

    @staticmethod
    def __new__(cls, half):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, half.shape, dtype=half.dtype)
        wrapper.half_values = half
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return function(*(a.half_values * 2 if isinstance(a, cls) else a for a in arguments), **(options or {}))


def test_wrapper_subclasses_give_their_values():
    twinrun.assert_close(Doubled(x), x * 2)
    assert twinrun.compare(Doubled(x), x).mismatches == 5

    def check_inside_transform(tracked):
        assert twinrun.compare(tracked, x + 1).mismatches == 6
        return tracked.sum()

    torch.func.grad(check_inside_transform)(x)


def test_tensors_without_values_raise():
    from torch._subclasses import FakeTensorMode

    freed = x.clone()[1:]
    freed.untyped_storage().resize_(0)
    for tensor in (freed, FakeTensorMode().from_tensor(x)):
        with pytest.raises(TypeError, match="cannot be read"):
            twinrun.assert_close(tensor, tensor)
    with pytest.raises(TypeError, match="cannot be read"):
        torch.vmap(lambda row: twinrun.assert_close(row, row))(x)


def test_dtensors_compare_by_shard():
    from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (1,))
        replicated, far = (DTensor.from_local(local, mesh, [Replicate()]) for local in (x, x + 1))
        for other in (replicated, far, DTensor.from_local(x, mesh, [Shard(0)]), x):
            assert get_outcome(twinrun.assert_close, other, replicated, {}) is get_outcome(
                torch.testing.assert_close, other, replicated, {}
            )
        assert twinrun.compare(replicated, x).verdict == "same"
    finally:
        torch.distributed.destroy_process_group()


class VersionedProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class UnversionedProducer(VersionedProducer):
    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize("producer", [VersionedProducer, UnversionedProducer])
def test_any_dlpack_producer_is_viewed_and_released(producer):
    array = np.arange(12.0).reshape(3, 4)[:, 1::2].T
    array.flags.writeable = producer is UnversionedProducer  # Only a versioned capsule can say read-only.
    reference_count = sys.getrefcount(array)
    assert twinrun.compare(producer(array), array + 1).mismatches == 6
    view = _core.view(producer(array))
    assert (view.device, view.strides) == ("cpu", [2, 4])
    assert torch.from_dlpack(view).data_ptr() == array.ctypes.data
    assert np.from_dlpack(view, copy=True).ctypes.data != array.ctypes.data
    del view
    assert sys.getrefcount(array) == reference_count


def test_msg_replaces_or_wraps():
    with pytest.raises(AssertionError, match="^mine$"):
        twinrun.assert_close(1.0, 2.0, msg="mine")
    with pytest.raises(AssertionError, match="^mine: Scalars"):
        twinrun.assert_close(1.0, 2.0, msg=lambda message: f"mine: {message}")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_frameworks_mix(dtype):
    import jax.numpy as jnp
    import paddle

    def forms(tensor):
        array = tensor.numpy()
        return [
            tensor.to(getattr(torch, dtype)),
            array.astype(dtype),
            jnp.asarray(array, dtype),
            paddle.to_tensor(array).astype(dtype),
        ]

    for expected in forms(x):
        for right, wrong in zip(forms(x), forms(x + 1), strict=True):
            twinrun.assert_close(right, expected)
            assert twinrun.compare(wrong, expected).verdict == "differs"


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_every_float8_code(name):
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    twinrun.assert_close(codes, codes.astype(np.float64), rtol=0, atol=0, equal_nan=True, check_dtype=False)


def test_dataclasses_and_strings():
    @dataclasses.dataclass
    class Result:
        label: str
        score: torch.Tensor

    twinrun.assert_close(Result("cat", x), Result("cat", x))
    with pytest.raises(AssertionError, match="item \\['label'\\]"):
        twinrun.assert_close(Result("dog", x), Result("cat", x))


def test_lost_signal_is_inconclusive():
    assert twinrun.compare(x * 0, x * 1e-9).verdict == "inconclusive"
    assert twinrun.compare(x * 1e-9, x * 1e-9).verdict == "same"
    with pytest.warns(UserWarning, match="zeros would pass"):
        twinrun.assert_close(x * 0, x * 1e-9)


def test_tree_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(twinrun.UsageError, match="nested over"):
        twinrun.compare(loop, loop)
