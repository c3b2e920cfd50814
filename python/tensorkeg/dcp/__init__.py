"""Storage for torch.distributed.checkpoint: checked, atomic across ranks, and without pickle.

>>> dcp.save(state, storage_writer=tensorkeg.dcp.StorageWriter("run/step-100"))
>>> dcp.load(state, storage_reader=tensorkeg.dcp.StorageReader("run/step-100"))
"""

from ._series import Checkpoints
from ._storage import StorageReader, StorageWriter

__all__ = ["Checkpoints", "StorageReader", "StorageWriter"]
