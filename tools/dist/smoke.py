"""usage: smoke.py FOLDER_OR_URL

Saves and loads there with the installed package, through each library that a wheel bundles.
"""

import sys

import ml_dtypes
import numpy

import tensorkeg

place = sys.argv[1]
# Large enough for threads, huge pages and an upload in parts.
weight = numpy.random.default_rng(0).standard_normal(10_000_000, numpy.float32)
state = {"weight": weight, "bias": weight[:9999].astype(ml_dtypes.bfloat16)}

for name, options in {"plain.keg": {}, "zstd.keg": {"compression": "zstd"}, "a.safetensors": {}}.items():
    tensorkeg.save(state, f"{place}/{name}", **options)
    loaded = tensorkeg.load(f"{place}/{name}", framework="numpy")
    assert all(numpy.array_equal(loaded[key], state[key]) for key in state), name

# On S3 this needs a listing, and so expat.
with tensorkeg.Checkpoints(f"{place}/series") as run:
    step = (run.latest() or 0) + 1
    run.save(step, state)
assert tensorkeg.Checkpoints(f"{place}/series").latest() == step

# An exception has to find its way through the static libstdc++.
damaged = bytearray(tensorkeg.dumps(state))
damaged[len(damaged) // 2] ^= 1
try:
    tensorkeg.loads(damaged)
except tensorkeg.Error as error:
    assert error.code == "corrupt", error
    print(f"Python {sys.version.split()[0]} saved and loaded in {place}")
else:
    sys.exit("Damage went unnoticed.")
