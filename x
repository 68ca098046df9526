#!/usr/bin/env bash
# Sets up the toolchain, then builds, runs, tests or lints Scoria. `./x help` lists the verbs.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

usage() {
  cat <<'EOF'
usage: ./x run [ARGS...]   build, then run `scoria ARGS...`; with none, train for a minute on the starter corpus
       ./x run train fast  train the recipe that learns the most in a fixed time
       ./x build           build the program as build/scoria
       ./x test            build and run the tests
       ./x test --full [PART...]
                           all of these parts, or those named: release asan tsan slurm browser
       ./x lint [--fix]    clang-format, clang-tidy, shellcheck, ruff and mypy; --full also compiles each file alone
       ./x fuzz [SECONDS]  fuzz each parser with libFuzzer; with no time, a short seeded run
       ./x package         build a conda package and a relocatable archive under dist/
       ./x kit TARGET      build dist/scoria-kit-TARGET.tgz, which proves and times Scoria where there is no compiler
       ./x exec COMMAND... run a command inside the toolchain's environment
EOF
}

choose_cache() {
  cache=${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/scoria
  # pkg-config and conda's scripts break under a path with a space.
  if [[ $cache != *[[:space:]]* ]] && mkdir -p "$cache" 2>/dev/null && [[ -w $cache ]]; then return; fi
  cache=/var/tmp/scoria-$(id -u)
  [[ -e $cache ]] || mkdir -m 700 "$cache"
  if [[ -L $cache || ! -O $cache ]]; then
    echo "x: $cache belongs to someone else; set XDG_CACHE_HOME to a folder of yours with no space in its path" >&2
    exit 2
  fi
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}
}

fetch_micromamba() {
  local platform=linux-64
  if [[ $(uname -m) == aarch64 ]]; then platform=linux-aarch64; fi
  local url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform
  mkdir -p "$cache/bin"
  if ! curl -fsSL --connect-timeout 20 -o "$cache/bin/micromamba.part" "$url"; then
    echo "x: found no micromamba, mamba or conda, and could not download one. With a network, run:" >&2
    echo "  curl -fL -o $cache/bin/micromamba $url && chmod +x $cache/bin/micromamba" >&2
    exit 2
  fi
  chmod +x "$cache/bin/micromamba.part"
  mv "$cache/bin/micromamba.part" "$cache/bin/micromamba"
}

create_environment() {
  local tool
  if ! tool=$(command -v micromamba || command -v mamba || command -v conda); then
    tool=$cache/bin/micromamba
    [[ -x $tool ]] || fetch_micromamba
  fi
  echo "x: installing the toolchain into $prefix (once; about 500 MB to download)" >&2
  rm -rf "$prefix"
  # Each of them keeps its downloads in the home.
  local home=${HOME:-/nonexistent}
  [[ -w $home ]] || home=$cache
  case $(basename "$tool") in
    micromamba) HOME=$home "$tool" create --yes --quiet --prefix "$prefix" --file "$root/environment.yml" ;;
    *) HOME=$home "$tool" env create --quiet --prefix "$prefix" --file "$root/environment.yml" </dev/null ;;
  esac >&2
  touch "$prefix/.complete"
}

set_up() {
  choose_cache
  # Named by its contents, so that checkouts share an environment and an edit makes a new one.
  prefix=$cache/env-$(sha256sum <"$root/environment.yml" | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    (
      flock 9
      [[ -e $prefix/.complete ]] || create_environment
    ) 9>"$prefix.lock"
  fi
  export SCORIA_ENV=$prefix PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# build PRESET FOLDER TARGET
build() {
  # A build folder made with another environment holds stale compiler paths.
  if ! grep -qsF "CMAKE_PREFIX_PATH:PATH=$prefix" "$root/$2/CMakeCache.txt" || [[ ! -e $root/$2/build.ninja ]]; then
    cmake -S "$root" --preset "$1" --fresh --log-level=WARNING >/dev/null
  fi
  cmake --build "$root/$2" --target "$3" >&2
}

# run_tests PRESET FOLDER AT_ONCE
run_tests() {
  build "$1" "$2" all && (cd "$root" && ctest --preset "$1" --parallel "$3")
}

# full_test PART...
full_test() {
  local part started status verdicts=() failed=0
  local at_once=$(($(nproc) + 1)) # Some tests mostly wait for a deadline.
  for part; do [[ $part =~ ^(release|asan|tsan|slurm|browser)$ ]] || { usage >&2 && exit 2; }; done
  build release build all
  for part; do
    started=$SECONDS
    case $part in
      release) SCORIA_TEST_FULL=1 run_tests release build "$at_once" ;;
      asan | tsan) run_tests "$part" "build-$part" "$at_once" ;;
      *) "$root/tests/$part/check.sh" ;;
    esac && status=passed || status=$?
    case $status in
      passed) ;;
      77) status="skipped, for want of what it names above" ;;
      *) status=FAILED failed=1 ;;
    esac
    verdicts+=("$part: $status ($((SECONDS - started)) s)")
  done
  printf '%s\n' "${verdicts[@]}"
  return $failed
}

lint() {
  cd "$root"
  local sources
  mapfile -t sources < <(find include src kernels recipes tests bench tools -name '*.cpp' -o -name '*.h' | sort)
  if [[ ${1:-} == --fix ]]; then
    clang-format -i "${sources[@]}"
    ruff format --quiet .
    return
  fi
  clang-format --dry-run --Werror "${sources[@]}"
  shellcheck x .ci/run examples/*.sh templates/*.sh tools/*.sh tests/*/*.sh tests/*/*/*.sh
  ruff check --quiet .
  ruff format --check --quiet .
  mypy --no-error-summary bench
  build release build all
  # Most folders compile as one unit, which includes their files. The other files are checked one by one.
  local units file
  mapfile -t units < <(sed -n 's/^ *"file": "\(.*\.cxx\)",$/\1/p' build/compile_commands.json)
  local included
  included=$(cat "${units[@]}")
  for file in "${sources[@]}"; do
    if [[ $file == *.cpp && $included != *"/$file\""* ]]; then units+=("$file"); fi
  done
  printf '%s\0' "${units[@]}" | xargs -0 -n 1 -P "$(nproc)" clang-tidy -p build --quiet
  if [[ ${1:-} == --full ]]; then tools/compile-alone.sh build; fi
}

# kit TARGET FLAGS...
kit() {
  local archive=$root/dist/scoria-kit-$1.tgz
  work=$(mktemp -d "$root/build/kit.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  "$root/build/scoria" kit make "$@" --out "$work/kit"
  if [[ ! -d $work/kit ]]; then return; fi # It was asked for help.
  tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=go+rX,go-w -czf "$work/kit.tgz" kit
  mkdir -p "$root/dist"
  mv "$work/kit.tgz" "$archive"
  echo "$archive: $(numfmt --to=si --suffix=B "$(stat -c %s "$archive")"). Unpack it, and run kit/run OUT_DIR"
}

verb=${1:-help}
shift || true
case $verb in
  build)
    set_up
    build release build program
    ;;
  run)
    set_up
    build release build program
    if (($# == 0)); then set -- train --time-budget 60 --device any; fi
    exec "$root/build/scoria" "$@"
    ;;
  test)
    if (($# > 0)) && [[ $1 != --full ]]; then usage >&2 && exit 2; fi
    set_up
    if (($# == 1)); then set -- --full release asan tsan slurm browser; fi
    if (($# > 0)); then full_test "${@:2}"; else run_tests release build "$(nproc)"; fi
    ;;
  lint)
    set_up
    lint "$@"
    ;;
  fuzz)
    set_up
    build release build "fuzz${1:+_timed}"
    "$root/tests/fuzz/run.sh" "$root/build" "$@"
    ;;
  package)
    set_up
    build release build program
    "$root/tools/package.sh" "$root/build" "$root/dist"
    ;;
  kit)
    if (($# == 0)) || [[ $1 == -* && $1 != --help ]]; then usage >&2 && exit 2; fi
    set_up
    build release build program
    kit "$@"
    ;;
  exec)
    set_up
    exec "$@"
    ;;
  help | --help | -h) usage ;;
  *) usage >&2 && exit 2 ;;
esac
