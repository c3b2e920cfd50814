#!/usr/bin/env bash
# Makes the sdist and the manylinux wheels in dist/, and checks them. The checks on Debian need root.
source "$(dirname "$0")/common.sh"

tools/dist/install.sh

rm -rf dist
"$tools/python" -m build --sdist --no-isolation --skip-dependency-check
for version in "${pythons[@]}"; do
  echo "# The wheel for Python $version"
  tools/dist/wheel.sh "$version"
  tools/dist/check_wheel.sh "$version"
done
"$tools/twine" check --strict dist/*

with_minio() { PATH=$PATH:$tools "$tools/python" tools/dist/with_minio.py "$@"; }
echo "# On glibc 2.28 and libcurl 7.61"
with_minio tools/dist/check_oldest.sh
echo "# On a minimal Debian"
with_minio tools/dist/check_debian.sh
echo "# The sdist"
tools/dist/check_sdist.sh
ls -lh dist
