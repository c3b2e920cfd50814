#!/usr/bin/env bash
# usage: check_wheel.sh PYTHON_VERSION
# Installs that wheel in a new virtual environment, looks at what it holds, and uses it.
source "$(dirname "$0")/common.sh"
python=$(python_for "$1")
home=$work/venv$1
site=$home/lib/python$1/site-packages

"$python" -m venv --clear --without-pip "$home"
"$python" -m pip --python "$home/bin/python" install --quiet --root-user-action=ignore --no-compile \
  "$(wheel_for "$1")"

# A library that comes to be bundled needs its licence in licenses.py.
diff <(ls "$site/tensorkeg.libs" | cut -d- -f1) <(printf '%s\n' libisal libzstd)
diff <(ls "$site"/tensorkeg-*.dist-info/licenses) \
  <(printf 'LICENSE%s\n' "" .{cli11,dlpack,fmt,gcc-runtime,isa-l,nanobind,rapidjson,robin-map,zstd})
diff <("$toolchain/bin/x86_64-conda-linux-gnu-nm" -D --defined-only -j "$site"/tensorkeg/_native*.so) \
  <(echo PyInit__native)
"$toolchain/bin/x86_64-conda-linux-gnu-readelf" -d "$site"/tensorkeg/{_native*.so,bin/keg} >"$home/dynamic"
if grep -F -e libstdc++ -e "$cache" "$home/dynamic"; then exit 1; fi

mkdir "$home/files"
"$home/bin/python" tools/dist/smoke.py "$home/files"
"$home/bin/keg" verify "$home/files/zstd.keg"
rm -r "$home/files"
