#!/usr/bin/env bash
# check.sh archive|conda|clone: installs Scoria in that way, and runs every command of docs/tour.md with it.
# The first two need ./x package. Paths have spaces, and the home is read-only. Run as root, it also hides the checkout
# and its toolchain, takes the archive's network away, and does the work as the user nobody.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
kind=${1:-}
if [[ $kind != archive && $kind != conda && $kind != clone ]]; then
  echo "usage: $0 archive|conda|clone" >&2
  exit 2
fi
work=$(mktemp -d /var/tmp/scoria-install.XXXXXX)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
mkdir "$work/my home" "$work/my work" "$work/tmp" "$work/links"
# shellcheck disable=SC2016  # The backquotes are Markdown's.
sed -n '/^```sh$/,/^```$/{/^```/!p}' "$root/docs/tour.md" >"$work/tour.sh"

build=:
case $kind in
  archive)
    mkdir "$work/my programs"
    tar -C "$work/my programs" --strip-components 1 -xzf "$root"/dist/scoria-*.tar.gz
    program="$work/my programs/bin/scoria"
    ;;
  conda)
    # conda's own packages do not work under a path with a space.
    micromamba create --yes --quiet --prefix "$work/env" --override-channels -c "$root/dist/channel" -c conda-forge scoria
    program=$work/env/bin/scoria
    ;;
  clone)
    git clone --quiet "file://$root" "$work/my checkout"
    build="$work/my checkout/x"
    program="$work/my checkout/build/scoria"
    ;;
esac
ln -s "$program" "$work/links/scoria"
chmod 555 "$work/my home"

# shellcheck disable=SC2016  # The inner shells expand these.
tour=(env -u XDG_CACHE_HOME -u SCORIA_HOME -u SCORIA_CXX -u MAMBA_ROOT_PREFIX "HOME=$work/my home" "TMPDIR=$work/tmp"
  "SCORIA_LOCK_DIR=$work/tmp/locks" "PATH=$work/links:/usr/local/bin:/usr/bin:/bin"
  bash -euc '"$1" build && cd "$2/my work" && bash -eux ../tour.sh' bash "$build" "$work")
if (($(id -u) == 0)) && unshare --mount --net true 2>/dev/null; then
  # shellcheck disable=SC2016
  toolchain=$("$root/x" exec sh -c 'echo "$SCORIA_ENV"')
  spaces=(--mount)
  # Open MPI needs the loopback interface, which a new namespace has down.
  if [[ $kind == archive ]] && command -v ip >/dev/null; then spaces+=(--net); fi
  chown -hR nobody "$work"/{"my work",tmp} && chmod 755 "$work"
  if [[ $kind == clone ]]; then chown -hR nobody "$work/my checkout"; fi
  cd /
  # shellcheck disable=SC2016
  unshare "${spaces[@]}" bash -euc '
    mount -t tmpfs none "$1" && mount -t tmpfs none "$2"
    if [[ $3 == *--net* ]]; then ip link set lo up; fi
    exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "${@:4}"' \
    bash "$root" "$toolchain" "${spaces[*]}" "${tour[@]}"
else
  echo "note: without root and namespaces, the checkout and its toolchain stay within reach" >&2
  "${tour[@]}"
fi
echo "the tour works with the $kind"
