#!/usr/bin/env bash
# usage: wheel.sh PYTHON_VERSION
# Builds that manylinux wheel from the sdist in dist/.
source "$(dirname "$0")/common.sh"
python=$(python_for "$1")
# In the same folder each time, so that ccache serves all versions with the library that the first compiled.
here=$work/wheel

rm -rf "$here"
mkdir -p "$here/source"
tar -xf dist/tensorkeg-*.tar.gz -C "$here/source" --strip-components=1
"$python" tools/dist/licenses.py "$toolchain" "$here/source"

export PATH=$toolchain/bin:$tools:$PATH CMAKE_PREFIX_PATH=$toolchain PKG_CONFIG_PATH=
export CCACHE_BASEDIR=$here
export CXX=x86_64-conda-linux-gnu-g++
# conda-forge's libfmt.so would bring in a shared libstdc++, and the one that manylinux allows is too old.
export CXXFLAGS=-DFMT_HEADER_ONLY
# libgcc_s stays shared: glibc ends a thread with that unwinder, whose state a second copy cannot read.
export LDFLAGS="-static-libstdc++ -Wl,--as-needed"

"$python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$here" "$here/source" \
  -Cbuild-dir="$here/cmake" -Ccmake.define.TENSORKEG_CUDA=ON \
  -Ccmake.define.TENSORKEG_CUDA_INCLUDE_DIR="$toolchain/targets/x86_64-linux/include"
auditwheel repair --plat "$platform" --only-plat --wheel-dir dist "$here"/tensorkeg-*.whl
