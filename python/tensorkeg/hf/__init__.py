"""Checkpoints for Hugging Face's Trainer: in the background, checked, crash-safe, and without pickle.

>>> trainer = tensorkeg.hf.Trainer(model, args, train_dataset=data)
>>> trainer.train(resume_from_checkpoint=True)
"""

from ._trainer import CheckpointMixin, Trainer

__all__ = ["CheckpointMixin", "Trainer"]
