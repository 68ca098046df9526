#!/usr/bin/env bash
# Checks each file that the build compiles as part of a larger unit, by itself and with that unit's flags.
# usage: compile-alone.sh BUILD_FOLDER [PATTERN]
set -euo pipefail
cd "$1"
ninja -t compdb | sed -n 's/^ *"command": "\(.*\) -MD .* -c \(.*\.cxx\)",$/\2 \1/p' | grep -v fuzzed_code | sed 's/\\\(.\)/\1/g' |
  while read -r unit command; do
    sed -n 's/^#include "\(.*\)"$/\1/p' "$unit" | { grep -E "${2:-.}" || true; } |
      while read -r file; do printf '%s -fsyntax-only %q\0' "$command" "$file"; done
  done | xargs -0 -n 1 -P "$(nproc)" bash -c
