#!/usr/bin/env bash
# Builds and uses the sdist on a Debian that has only the packages which the manual asks for.
source "$(dirname "$0")/debian.sh"

make_root
apt_install python3-dev $(<tools/packages-build.txt)
pip_install dist/tensorkeg-*.tar.gz $(grep -E '^(nanobind|scikit_build_core)==' tools/requirements.txt)
inside python /checkout/tools/dist/smoke.py .
inside keg verify zstd.keg

as_root rm -rf "$root"
