"""The interface of the `safetensors` package, with checksums: change the import, and existing code runs.

The files open in the stock library. See `tensorkeg.safetensors.torch` and `tensorkeg.safetensors.numpy`.
"""

from .._errors import Error as SafetensorError
from ._open import safe_open

__all__ = ["SafetensorError", "safe_open"]
