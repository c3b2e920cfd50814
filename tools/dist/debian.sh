# A minimal Debian 12 in a folder, which sees of this machine only the checkout and a few packages of Python.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
root=$work/debian
debian_python=3.11

# The mounts belong to a namespace that ends with the command, so removing the root cannot reach through them.
inside() {
  as_root unshare --mount bash -euc '
    mount --types proc proc "$0/proc"
    mount --bind -o ro "$1" "$0/checkout"
    mount --bind -o ro "$2" "$0/torch"
    exec chroot "$0" env -i -C /root HOME=/root PATH=/venv/bin:/usr/sbin:/usr/bin "${@:3}"
  ' "$root" "$PWD" "$cache/venv/lib/python$debian_python/site-packages" "$@"
}

apt_install() {
  inside DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o Dpkg::Use-Pty=0 "$@" >"$work/apt.log"
}

# It has Python, an empty virtual environment, and nothing else.
make_root() {
  local base=$cache/dist/debian.tar
  as_root rm -rf "$root"
  if [[ ! -f $base ]]; then
    as_root /usr/sbin/debootstrap --variant=minbase bookworm "$root" >"$work/debootstrap.log"
    as_root tar -cf "$base.part" -C "$root" .
    mv "$base.part" "$base"
    as_root rm -rf "$root"
  fi
  as_root mkdir -p "$root"/{checkout,torch}
  as_root tar -xf "$base" -C "$root"
  as_root cp /etc/resolv.conf "$root/etc"
  inside apt-get update -qq
  apt_install python3-venv
  inside python3 -m venv /venv
}

# What it needs is fetched out here, where pip has this machine's settings. Further arguments are fetched too.
pip_install() {
  "$(python_for $debian_python)" -m pip download --quiet --dest "$work/downloads" \
    "$(wheel_for $debian_python)" "${@:2}"
  inside pip install --quiet --no-index --find-links /checkout/build/dist/downloads "/checkout/$1"
}
