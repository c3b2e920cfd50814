"""DGL's side of test_dgl.py. It runs in DGL's environment, which has no tensorkeg.

Each line of input is a call, and each line of output its result, in JSON. A tensor travels as a dict of its
dtype, shape and bytes, so that no format under test carries what is expected.
"""

import contextlib
import json
import sys

import dgl
import dgl.graphbolt as gb
import torch
import torch.distributed.checkpoint as dcp

PARTS = ["csc_indptr", "indices", "node_type_offset", "type_per_edge"]
PARTS += ["node_type_to_id", "edge_type_to_id", "node_attributes", "edge_attributes"]


def to_json(tensor):
    data = tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": tensor.shape, "hex": data.hex()}


def from_json(entries):
    if "hex" not in entries:
        return entries
    tensor = torch.empty(entries["shape"], dtype=getattr(torch, entries["dtype"]))
    tensor.reshape(-1).view(torch.uint8).numpy().data[:] = bytes.fromhex(entries["hex"])
    return tensor


def parts_of(graph):
    # The graph in C++ has them as they were stored, where the one in Python gives None for some.
    parts = {name: getattr(graph._c_csc_graph, name)() for name in PARTS}
    return {name: part for name, part in parts.items() if part is not None}


def loaded(path):
    graph = gb.fused_csc_sampling_graph(torch.tensor([0]), torch.tensor([], dtype=torch.int64))
    torch.ops.graphbolt_calls.load(graph._c_csc_graph, path)
    return graph


class Calls:
    def versions():
        return [dgl.__version__, torch.__version__]

    def save_archive(parts, path):
        torch.ops.graphbolt_calls.save(gb.fused_csc_sampling_graph(**parts)._c_csc_graph, path)

    def load_archive(path):
        return parts_of(loaded(path))

    def neighbours(path, node):
        graph = loaded(path)
        seeds = torch.tensor([node], dtype=graph.indices.dtype)
        return graph.sample_neighbors(seeds, torch.tensor([-1])).sampled_csc.indices.tolist()

    def load_dataset(folder, names):
        dataset = gb.OnDiskDataset(folder).load()
        features = {name: dataset.feature.read("node", None, name) for name in names}
        return {
            "graph": parts_of(dataset.graph),
            "features": features,
            "train": dataset.tasks[0].train_set[:],
        }

    def torch_save(state, path):
        torch.save(state, path)

    def torch_load(path, mmap):
        return torch.load(path, weights_only=True, mmap=mmap)

    def dcp_save(state, folder):
        dcp.save(state, checkpoint_id=folder)


def main():
    torch.ops.load_library(sys.argv[1])
    for line in sys.stdin:
        name, *arguments = json.loads(line, object_hook=from_json)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                reply = {"result": getattr(Calls, name)(*arguments)}
        except Exception as error:
            reply = {"error": repr(error)}
        print(json.dumps(reply, default=to_json), flush=True)


if __name__ == "__main__":
    main()
