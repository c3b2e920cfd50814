#!/usr/bin/env bash
# Runs the first wheel on the oldest libraries that it is for: glibc 2.28 and libcurl 7.61.
# It comes after check_wheel.sh, and needs with_minio.py around it.
source "$(dirname "$0")/common.sh"
version=${pythons[0]}
python=$(python_for "$version")
site=$work/venv$version/lib/python$version/site-packages

glibc=$toolchain/x86_64-conda-linux-gnu/sysroot/lib64
old=("$glibc/ld-linux-x86-64.so.2" --library-path "$glibc:$cache/dist/old-curl/lib")

"${old[@]}" "$python" -c '
import ctypes, os
assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
version = ctypes.CDLL("libcurl.so.4").curl_version
version.restype = ctypes.c_char_p
assert version().startswith(b"libcurl/7.61."), version()'

files=$(mktemp -d -p "$work")
for place in "$files" s3://bucket; do
  PYTHONPATH=$site "${old[@]}" "$python" tools/dist/smoke.py "$place"
  "${old[@]}" "$site/tensorkeg/bin/keg" verify "$place/zstd.keg"
done
rm -r "$files"
