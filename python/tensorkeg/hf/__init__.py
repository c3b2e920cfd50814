"""Hugging Face models from any format or store, and checkpoints for the Trainer that need no pickle.

>>> model = tensorkeg.hf.from_pretrained("s3://bucket/model", dtype="bfloat16")
>>> trainer = tensorkeg.hf.Trainer(model, args, train_dataset=data)
>>> trainer.train(resume_from_checkpoint=True)
"""

from typing import TYPE_CHECKING, Any

from ._pretrained import from_pretrained

if TYPE_CHECKING:
    from ._trainer import CheckpointMixin, Trainer

__all__ = ["CheckpointMixin", "Trainer", "from_pretrained"]


def __getattr__(name: str) -> Any:
    # transformers' Trainer takes seconds to import, which a server should not wait for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _trainer

    return getattr(_trainer, name)
