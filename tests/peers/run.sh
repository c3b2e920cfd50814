#!/usr/bin/env bash
# Exchanges files with the real systems that are too heavy for ./dev test. It takes the package and the
# command from build/release, and installs the rest. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tensorkeg
export KEG_TEST_DGL=$cache/dgl

# DGL's library is built for one release of torch, so it has an environment of its own.
if ! cmp -s tests/peers/dgl-packages.txt "$KEG_TEST_DGL/dgl-packages.txt"; then
  command -v micromamba >/dev/null || { echo "Install micromamba, which fetches DGL." >&2 && exit 1; }
  conda=(--quiet --yes --prefix "$KEG_TEST_DGL" --override-channels --channel conda-forge)
  rm -rf "$KEG_TEST_DGL"
  mapfile -t packages < <(grep -v '^dgl=' tests/peers/dgl-packages.txt)
  micromamba create "${conda[@]}" "${packages[@]}"
  # Its package also asks for TensorFlow, which is large and not used.
  micromamba install "${conda[@]}" --no-deps "$(grep '^dgl=' tests/peers/dgl-packages.txt)"
  cp tests/peers/dgl-packages.txt "$KEG_TEST_DGL/"
fi

cmake -S tests/peers -B build/peers -G Ninja -DDGL_PREFIX="$KEG_TEST_DGL" --log-level=WARNING >/dev/null
cmake --build build/peers

export TENSORKEG_BUILD=${TENSORKEG_BUILD:-$PWD/build/release}
PYTHONPATH=$TENSORKEG_BUILD/python:tests/python exec "$cache/venv/bin/python" -m pytest tests/peers "$@"
