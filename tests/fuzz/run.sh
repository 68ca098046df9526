#!/usr/bin/env bash
# run.sh BUILD [SECONDS [READER...]]: fuzzes each reader for so long. What that learns stays in BUILD/fuzzing for the
# next. With no time, each gets inputs that are the same in every run. ./x fuzz calls this.
set -euo pipefail

export build=$1 seconds=${2:-}
export fuzzer=$build/fuzz${seconds:+_timed} folder=$build/fuzzing${seconds:+/timed}
[[ -n $seconds ]] || { folder+=/seeded && rm -rf "$folder"; }
"$fuzzer" --write-seeds "$folder"
[[ -n $seconds ]] || "$build/mutate" 400 "$folder"/*/
readers=("${@:3}")
if ((${#readers[@]} == 0)); then mapfile -t readers < <(find "$folder" -mindepth 1 -type d -printf '%f\n' | sort); fi

fuzz_one() {
  # libFuzzer's own choices depend on the time and on addresses, whatever its seed is. So it makes none here.
  local length=(-runs=0) log=$folder/$1.log
  if [[ -n $seconds ]]; then length=("-max_total_time=$seconds"); fi
  if "$fuzzer" "--reader=$1" "${length[@]}" -timeout=20 -rss_limit_mb=2048 -malloc_limit_mb=512 -close_fd_mask=3 \
    -max_len=65536 -len_control=0 -print_funcs=0 "-artifact_prefix=$folder/$1-" "$folder/$1" 2>"$log"; then
    echo "$1: $(sed -n 's/^#\([0-9]*\)\s*DONE\s*cov: \([0-9]*\).*/\1 inputs, \2 edges/p' "$log")"
  else
    echo "$1: FAILED; the log is $log"
    grep -av '^#[0-9]' "$log" | tail -n 60 | cut -c1-220
    return 1
  fi
}
export -f fuzz_one
# shellcheck disable=SC2016  # The inner shell expands it.
printf '%s\n' "${readers[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz_one "$1"' bash
