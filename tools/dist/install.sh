#!/usr/bin/env bash
# Installs what building and checking the distributions needs, and keeps it for the next run.
source "$(dirname "$0")/common.sh"

command -v micromamba >/dev/null || { echo "Install micromamba, or put it on the PATH." >&2 && exit 1; }

# licenses.py reads the unpacked packages, which `micromamba clean` would take from the usual place.
export CONDA_PKGS_DIRS=$cache/dist/packages

# Makes the folder $1 from conda-forge's packages $2 and PyPI's $3, unless it was made from just those.
environment() {
  local home=$cache/dist/$1 wanted="${*:2}"
  [[ -f $home/made-from && $(<"$home/made-from") == "$wanted" ]] && return
  echo "Installing $home"
  rm -rf "$home"
  micromamba create --quiet --yes --prefix "$home" --override-channels --channel conda-forge $2
  [[ -z ${3:-} ]] || "$home/bin/python" -m pip install --quiet --root-user-action=ignore $3
  echo "$wanted" >"$home/made-from"
}

environment toolchain "$(grep -v '^#' tools/dist/toolchain.txt)"
environment tools "python=3.12 pip patchelf minio-server" \
  "auditwheel==6.8.2 build==1.6.1 twine==7.0.0 $(grep ^scikit_build_core== tools/requirements.txt)"
for version in "${pythons[@]}"; do
  environment "python$version" "python=$version pip" \
    "numpy $(grep -E '^(nanobind|scikit_build_core)==' tools/requirements.txt)"
done
# The version of RHEL 8, which is the oldest system that the wheels are for.
environment old-curl libcurl=7.61

# The README's example needs torch, which is too large to install a second time beside that of the tests.
[[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv"
[[ -x $cache/venv/bin/torchrun ]] ||
  "$cache/venv/bin/pip" install --quiet "$(grep ^torch== tools/requirements.txt)"

if [[ ! -x /usr/sbin/debootstrap ]]; then
  as_root apt-get update -qq
  as_root apt-get install -y -qq --no-install-recommends debootstrap
fi
