"""Other libraries' calls. One that gives views of a mapping, or of a reused buffer, has them cloned."""

from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
import ztensor
import ztensor.numpy
from fastsafetensors import fastsafe_open
from runai_model_streamer import SafetensorsStreamer
from tensorizer import TensorDeserializer, TensorSerializer

State = dict[str, torch.Tensor]


def save_ztensor(state: State, path: Path) -> None:
    """It saves from NumPy, which has no bf16."""
    bits = {
        name: one.view(torch.int16) if one.dtype == torch.bfloat16 else one for name, one in state.items()
    }
    ztensor.numpy.save_file({name: tensor.numpy() for name, tensor in bits.items()}, path)


def save_tensorizer(state: State, path: Path) -> None:
    serializer = TensorSerializer(path)
    serializer.write_state_dict(state)
    serializer.close()


def load_fastsafetensors(path: Path) -> State:
    with fastsafe_open(str(path), nogds=True, device="cpu") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def load_streamer(path: Path) -> State:
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(str(path))
        return {name: tensor.clone() for name, tensor in streamer.get_tensors()}  # its buffer is reused


def load_tensorizer(path: Path) -> State:
    with TensorDeserializer(path, device="cpu") as file:
        return dict(file)


def load_ztensor(path: Path) -> State:
    with ztensor.open(str(path)) as file:
        return {name: torch.from_dlpack(file[name]).clone() for name in file}


SAVERS: dict[str, Callable[[State, Path], object]] = {
    "safetensors": safetensors.torch.save_file,
    "torch": torch.save,
    "ztensor": save_ztensor,
    "tensorizer": save_tensorizer,
}
# With the saver whose file each reads.
LOADERS: dict[str, tuple[Callable[[Path], State], str]] = {
    "torch": (torch.load, "torch"),
    "ztensor": (load_ztensor, "ztensor"),
    "tensorizer": (load_tensorizer, "tensorizer"),
    "fastsafetensors": (load_fastsafetensors, "safetensors"),
    "runai-model-streamer": (load_streamer, "safetensors"),
}
