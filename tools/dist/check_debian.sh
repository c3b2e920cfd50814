#!/usr/bin/env bash
# Uses a wheel as the README does, on a Debian with no compiler. It needs with_minio.py around it.
source "$(dirname "$0")/debian.sh"

make_root
pip_install "$(wheel_for $debian_python)"
inside sh -c '! command -v cc && ! command -v c++ && ! ldconfig -p | grep -E "libcurl|libfmt|libisal"'

echo "# Files"
inside python /checkout/tools/dist/smoke.py .

echo "# The README's examples, with torch imported first and then last"
examples() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" README.md; }
for imports in "torch, tensorkeg" "tensorkeg, torch"; do
  inside python -c "import sys; sys.path.append('/torch'); import $imports
$(examples python)
exec(open('/checkout/tools/dist/smoke.py').read())" .
done
commands=$(examples sh | grep '^keg ')
inside sh -exc "$commands"

echo "# S3 over TLS, without libcurl and then with it"
as_root cp "$AWS_CA_BUNDLE" "$root/minio.crt"
mapfile -t aws < <(AWS_CA_BUNDLE=/minio.crt env | grep ^AWS_)
inside "${aws[@]}" sh -c 'keg ls s3://bucket/plain.keg 2>&1 | grep "the package is libcurl4"'
apt_install libcurl4
inside "${aws[@]}" python /checkout/tools/dist/smoke.py s3://bucket
inside "${aws[@]}" keg verify s3://bucket/zstd.keg

as_root rm -rf "$root"
