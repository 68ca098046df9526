#!/usr/bin/env bash
# check.sh [FOLDER]: makes each kind of page, and has Chromium lay it out. FOLDER gets a picture of each.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
if ! type chromium >/dev/null 2>&1; then
  echo "the check of the pages needs: apt-get install --no-install-recommends chromium" >&2
  exit 77
fi
pictures=${1:+$(realpath "$1")}
work=$(mktemp -d /var/tmp/scoria-browser.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SCORIA_HOME=$root/build/test-home

scoria() { "$root/build/scoria" "$@" >log 2>&1 || { cat log >&2 && exit 1; }; }

scoria train --device cpu --steps 12 --seq-len 64 --eval-tokens 1024 --out run
scoria rec train -o runner.demo_rows=4000
scoria rec infer -o runner.demo_rows=4000
scoria bench run --device cpu --select fp32,bf16,llama,diffusion-nodes --out bench
scoria validate checks --ngpu 2 --device cpu --test_name pp_1f1b
printf '[[job]]\nname = "<marquee>a"\ncommand = "sleep 0.2"\n' >jobs.toml
scoria jobs run jobs.toml --device cpu --out jobs
scoria research init night --device cpu --steps 5 --seq-len 64 --eval-tokens 1024 --rule single
scoria research loop night --rounds 1
scoria research report night

browse() {
  chromium --headless --no-sandbox --disable-gpu --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' \
    "--user-data-dir=$work/profile" --allow-file-access-from-files "$@" 2>/dev/null
}

# expect PAGE PATTERN
expect() {
  local verdict
  verdict=$(browse --dump-dom "file://$root/tests/browser/judge.html#$work/$1" | sed -n 's/.*<pre id="verdict">\(.*\)<\/pre>.*/\1/p')
  echo "$1: $verdict"
  [[ -z $pictures ]] || browse --window-size=1300,1500 "--screenshot=$pictures/${1//\//-}.png" "file://$work/$1"
  [[ $verdict =~ ^SOUND:\ $2 ]]
}

expect run/report.html '[2-9] plots, 3 tables; Host'
expect output_model_demo/training.html '[3-9] plots, 3 tables; Host'
expect output_model_demo/report.html '[3-9] plots'
expect bench/report.html '[12] plots, . tables; Host'
expect checks/matrix.html '0 plots, 3 tables; Host'
expect jobs/timeline.html '0 plots, 2 tables; Host'
expect night/report.html '[1-9] plots'
