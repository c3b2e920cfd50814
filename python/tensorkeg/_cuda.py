"""What the bindings ask torch about its devices."""

from typing import Any

from ._arrays import import_torch
from ._errors import make_error


def find_device(option: Any, file: str) -> Any:
    """The torch.device for the option `device`. A CUDA device must exist, and gets its index."""
    torch: Any = import_torch()
    prefix = f"{file}: " if file else ""
    try:
        device = torch.device(option)
    except (RuntimeError, TypeError) as error:
        raise make_error("invalid_argument", f"{prefix}torch has no device {option!r}: {error}") from None
    if device.type != "cuda":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        seen = f"torch sees {count} CUDA device{'s' * (count != 1)}"
        raise make_error("unsupported", f"{prefix}the device {device} is not available: {seen}")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def current_stream(device: Any) -> int | None:
    """The cudaStream_t that this thread's work on `device` goes to. None unless the device is NVIDIA's."""
    torch: Any = import_torch()
    # A build for ROCm calls its devices "cuda" too.
    if device.type != "cuda" or torch.version.cuda is None:
        return None
    return int(torch.cuda.current_stream(device).cuda_stream)
