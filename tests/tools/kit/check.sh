#!/usr/bin/env bash
# Makes the cpu kit, and runs it as a visitor would: with a bare environment and, as root, with the checkout and its
# toolchain hidden.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
"$root/x" kit cpu
archive=$root/dist/scoria-kit-cpu.tgz
if (($(stat -c %s "$archive") > 25000000)); then
  echo "$archive is larger than 25 MB" >&2
  exit 1
fi
work=$(mktemp -d /var/tmp/scoria-kit.XXXXXX)
trap 'rm -rf "$work"' EXIT
tar -C "$work" -xzf "$archive"
cd "$work"

visit=(env -i PATH=/usr/bin:/bin "HOME=$work/home" kit/run out --skip peer)
if (($(id -u) == 0)) && unshare --mount true 2>/dev/null; then
  # shellcheck disable=SC2016  # The inner shells expand these.
  unshare --mount bash -euc 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && exec "${@:3}"' \
    bash "$root" "$("$root/x" exec sh -c 'echo "$SCORIA_ENV"')" "${visit[@]}"
else
  echo "note: without root and namespaces, the toolchain stays within reach" >&2
  "${visit[@]}"
fi
grep -q '"self_test": "passed"' out/report.json
echo "the cpu kit works with no compiler"
