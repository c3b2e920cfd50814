"""torch's tensors and training state."""

import copy
import io
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_same, raises, round_trip, torch_bytes

import tensorkeg

DTYPES = """
    bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex32
    complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
""".split()
# Arrays below and above the size up to which they are copied.
SIZES = pytest.mark.parametrize("count", [64, 65536])


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8))
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5])
    model(torch.randn(4, 8)).square().sum().backward()
    optimizer.step()
    scheduler.step()
    return model, optimizer, scheduler


def test_a_whole_training_state_comes_back():
    model, optimizer, scheduler = trained()
    state = {
        "model": model.state_dict(),
        "parameters": dict(model.named_parameters(remove_duplicate=False)),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "rng": torch.get_rng_state(),
        "odds": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1"), np.ones(2), np.float32(1)],
        "frozen": torch.nn.Parameter(torch.ones(2), requires_grad=False),
        "leaf": torch.ones(2, requires_grad=True),
    }
    back = round_trip(state)
    assert_same(back, state)
    assert back["model"]._metadata == state["model"]._metadata
    assert back["parameters"]["0.weight"] is back["parameters"]["2.weight"]
    assert back["model"]["0.weight"] is back["model"]["2.weight"]
    assert back["model"]["0.weight"].data_ptr() == back["parameters"]["0.weight"].data_ptr()


@SIZES
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype_crosses_to_numpy_and_back(name, count):
    bits = torch.arange(count).remainder(2 if name == "bool" else 256).to(torch.uint8)
    tensor = bits.view(getattr(torch, name)).reshape(2, -1)
    assert_same(round_trip(tensor), tensor)
    array = round_trip(tensor, framework="numpy")
    assert (array.dtype.name, array.shape, array.tobytes()) == (name, tensor.shape, torch_bytes(tensor))
    assert_same(round_trip(array, framework="torch"), tensor)


def test_packed_f4_has_its_logical_shape_in_the_file(path):
    packed = torch.arange(0x10, 0x18, dtype=torch.uint8).reshape(2, 4)
    tensor = packed.view(torch.float4_e2m1fn_x2)
    tensorkeg.save({"w": tensor, "stepped": tensor[:, ::2]}, path)
    assert tensorkeg.open(path)["w"].shape == (2, 8)
    back = tensorkeg.load(path)
    assert back["w"].dtype == tensor.dtype
    assert torch.equal(back["w"].view(torch.uint8), packed)
    assert torch.equal(back["stepped"].view(torch.uint8), packed[:, ::2])
    array = tensorkeg.load(path, framework="numpy")["w"]
    assert array.dtype == ml_dtypes.float4_e2m1fn
    assert array.view(np.uint8)[0].tolist() == [0, 1, 1, 1, 2, 1, 3, 1]
    with raises("unsupported", "pairs"):
        round_trip(array[:, :3], framework="torch")


@pytest.mark.parametrize("format", ["keg", "torch"])
def test_dtypes_that_the_library_only_carries(format):
    tensor = torch.arange(8, dtype=torch.uint8).view(torch.bits16)
    assert_same(tensorkeg.loads(tensorkeg.dumps(tensor, format=format)), tensor)
    assert_same(round_trip(round_trip(tensor, framework="numpy"), framework="torch"), tensor)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse_tensors(layout):
    dense = torch.arange(16.0, dtype=torch.float64).reshape(4, 4).tril()
    blocks = (2, 2) if layout[0] == "b" else None
    sparse = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)
    theirs = io.BytesIO()
    torch.save(sparse, theirs)
    ours = io.BytesIO(tensorkeg.dumps(sparse, format="torch"))
    for back in (round_trip(sparse), tensorkeg.loads(theirs.getvalue()), torch.load(ours)):
        assert back.layout == sparse.layout
        assert_same(back.to_dense(), dense)
    assert round_trip(sparse.requires_grad_()).requires_grad


def test_sparse_indices_out_of_range_stay_inert():
    parts = {"indices": torch.tensor([[10**9]]), "values": torch.ones(1), "size": (2,)}
    assert isinstance(round_trip(tensorkeg.Record("torch.sparse_coo", parts)), tensorkeg.Record)


def test_views_save_their_logical_values():
    z = torch.randn(3, 4, dtype=torch.complex64)
    x = torch.randn(2, 3, 4, 5)
    views = [z.conj(), z.conj().imag, z.mH, x[1, :, 1::2], x.permute(3, 1, 0, 2), x[:1].expand(3, -1, -1, -1)]
    views += [x.to(memory_format=torch.channels_last), x[0, 0, 0, 0], x[:, :0]]
    assert_same(round_trip(views), views)


@SIZES
@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_tensors_are_ordinary(count, mmap, path):
    tensorkeg.save({"a": torch.ones(2, count), "b": torch.ones(count)}, path, durable=False)
    with torch.device("meta"):
        tensor = tensorkeg.load(path, mmap=mmap)["a"]
    assert tensor.is_cpu and tensor.is_contiguous() and tensor.is_leaf and not tensor._is_view()
    assert tensor.untyped_storage().nbytes() == tensor.nbytes
    tensor.mul_(2)
    assert_same(pickle.loads(pickle.dumps(tensor)), tensor)
    assert_same(copy.deepcopy(tensor), tensor)
    assert tensor.share_memory_().sum() == 4 * count
    tensor.requires_grad_().sum().backward()
    assert torch.equal(tensor.grad, torch.ones(2, count))
    assert tensorkeg.load(path)["a"].sum() == 2 * count


def test_load_into_fills_a_model_in_place(path):
    model, _, _ = trained()
    tensorkeg.save({"model": model.state_dict(), "step": 1}, path)
    other = copy.deepcopy(model)
    for tensor in other.state_dict().values():
        tensor.zero_()
    address = other[0].weight.data_ptr()
    tensorkeg.load_into(path, {"model": other.state_dict(keep_vars=True)})
    assert_same(other.state_dict(), model.state_dict())
    assert other[0].weight.data_ptr() == address


def test_autograd_sees_that_load_into_changed_a_tensor(path):
    weight = torch.nn.Parameter(torch.ones(3))
    loss = (weight * weight).sum()
    with torch.inference_mode():
        frozen = torch.ones(3)
    tensorkeg.save([torch.zeros(3), torch.zeros(3)], path)
    tensorkeg.load_into(path, [weight, frozen])
    assert not frozen.any()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_load_into_a_lazy_conjugate():
    source, target = torch.randn(5, dtype=torch.complex64), torch.zeros(5, dtype=torch.complex64).conj()
    tensorkeg.load_into(io.BytesIO(tensorkeg.dumps(source)), target)
    assert torch.equal(target, source)


def test_numpy_as_the_framework_keeps_torch_objects_inert():
    back = round_trip([torch.nn.Parameter(torch.ones(2)), torch.float16], framework="numpy")
    assert_same(back, [np.ones(2, np.float32), tensorkeg.Record("torch.dtype", "float16")])


def test_device():
    back = round_trip([torch.ones(2), np.ones(2)], device="meta")
    assert back[0].is_meta
    assert isinstance(back[1], np.ndarray)


def freed():
    tensor = torch.ones(100)[10:]
    tensor.untyped_storage().resize_(0)
    return tensor


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.empty(2, dtype=torch.uint3), "uint3"),
        (lambda: torch.ones(2).as_subclass(Subclass), "Subclass"),
        (lambda: torch.nn.Linear(1, 1), "state_dict()"),
        (freed, "freed"),
    ],
)
def test_what_has_no_plain_values_is_refused(make, says):
    with pytest.raises(tensorkeg.Error, match=r'\["w"\]') as caught:
        tensorkeg.dumps({"w": make()})
    assert says in str(caught.value)


def test_a_dtype_that_torch_lacks_is_named():
    with raises("unsupported", '["w"]', "f8_e3m4", 'framework="numpy"'):
        round_trip({"w": np.zeros(2, ml_dtypes.float8_e3m4)}, framework="torch")


class Rows(torch.utils.data.Dataset):
    def __init__(self, path):
        self.rows = tensorkeg.open(path)["rows"]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


@pytest.mark.filterwarnings("ignore")
def test_forked_loader_workers_share_an_open_file(path):
    rows = torch.randn(16, 300_000)
    tensorkeg.save({"rows": rows}, path, durable=False)
    loader = torch.utils.data.DataLoader(Rows(path), 4, num_workers=2, multiprocessing_context="fork")
    assert torch.equal(torch.cat(list(loader)), rows)
