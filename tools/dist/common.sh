# What the scripts of this folder share. Each of them runs in the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# One wheel for each. The stable ABI cannot shrink a bytes object, so dumps() would copy what it compressed.
pythons=(3.10 3.11 3.12 3.13 3.14 3.15)
platform=manylinux_2_28_x86_64

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tensorkeg
toolchain=$cache/dist/toolchain
tools=$cache/dist/tools/bin
work=$PWD/build/dist

python_for() { echo "$cache/dist/python$1/bin/python"; }
wheel_for() { echo dist/tensorkeg-*-"cp${1/./}"-*.whl; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
