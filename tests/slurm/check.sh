#!/usr/bin/env bash
# Runs the benches of two machines and a sharded training under Slurm, on two nodes that are namespaces of this machine.
# Then it kills a node, and in another run cuts its link. It needs root, and Debian's packages that `needed` lists.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
needed="slurmctld slurmd slurm-client munge libpmix-dev iproute2"
if [[ ${1:-} != --inside ]]; then
  if ! type slurmctld slurmd srun munged ip >/dev/null 2>&1 || (($(id -u) != 0)); then
    echo "the check under Slurm needs root, and: apt-get install --no-install-recommends $needed" >&2
    exit 77
  fi
  work=$(mktemp -d /var/tmp/scoria-slurm.XXXXXX)
  trap 'rm -rf "$work"' EXIT
  unshare --net --uts --ipc --pid --fork --mount-proc --kill-child "${BASH_SOURCE[0]}" --inside "$work"
  exit
fi

work=$2 scoria=$root/build/scoria
export SCORIA_HOME=$root/build/test-home
# shellcheck source=tests/slurm/cluster.sh
source "$root/tests/slurm/cluster.sh"
cd "$work"
start_cluster

fail() { echo "FAILED: $1" >&2 && tail -n 30 "${@:2}" >&2 && exit 1; }

# expect_benches FOLDER COUNT
expect_benches() {
  [[ $(grep -cE '^[a-z-]+-nodes( \*)? +\| +0 \| +1 \| +2 \|' "$1.out") == "$2" ]] ||
    fail "$2 benches should have passed on two devices" "$1.out" "$1"/*.log
}

salloc --quiet --nodes 2 "$scoria" bench run --select multinode --ngpu 1 --out in-slurm >in-slurm.out 2>&1 || true
expect_benches in-slurm 3
echo "the benches of two machines pass in an allocation"

# It stands for ssh.
cat >enter <<EOF
#!/bin/bash
exec nsenter --target "\$(cat $work/\$1.pid)" --net --uts --pid --mount --ipc bash -c "\${*:2}"
EOF
chmod +x enter
PRTE_MCA_plm_ssh_agent=$work/enter "$scoria" bench run --select llm-full-mp-nodes --ngpu 1 --hosts node1,node2 \
  --out by-name >by-name.out 2>&1 || true
expect_benches by-name 1
echo "and under mpirun, with --hosts"

steps=12
train() {
  timeout 200 srun --mpi=pmix --nodes 2 --ntasks-per-node 1 "$scoria" train "$root/suites/debug.job.toml" --threads 1 \
    --job.dump_folder "$1" --parallelism.data_parallel_shard_degree 2 --training.steps $steps --training.seq_len 32 \
    --checkpoint.enable --checkpoint.interval 5 --comm.train_timeout_seconds 5 --comm.init_timeout_seconds "${2:-300}"
}

# Each step's last telling.
losses_of() {
  sed -n 's/^{"event":"step","step":\([0-9]*\),.*"loss":\([^,]*\),"seconds".*/\1 \2/p' "$1/events.jsonl" | tac | sort -snu
}

train whole >whole.out 2>&1 || fail "the sharded training" whole.out
[[ $(losses_of whole | wc -l) == "$steps" ]] || fail "it should have told $steps steps" whole.out

# survive NAME HARM REPAIR
survive() {
  train "$1" 20 >"$1.out" 2>&1 &
  local job=$! status=0
  until grep -qs '"event":"step","step":6,' "$1/events.jsonl"; do
    kill -0 $job || fail "the run ended before its seventh step" "$1.out"
    sleep 0.02
  done
  $2
  local harmed=$SECONDS
  wait $job || status=$?
  ((status != 0 && status != 124)) || fail "the job should have ended with an error, and its status was $status" "$1.out"
  grep -m 1 '^error: .*rank 1 on node2' "$1.out" || fail "Scoria should have named the host" "$1.out"
  echo "$1: the job ended after $((SECONDS - harmed)) s"
  $3
  await_nodes
  train "$1" >"$1.resumed" 2>&1 || fail "resuming" "$1.resumed"
  grep -q '^{"event":"start".*"step":[1-9]' "$1/events.jsonl" || fail "it should have gone on from a checkpoint" "$1.resumed"
  diff <(losses_of whole) <(losses_of "$1") || fail "the losses should be those of the whole run" "$1.resumed"
  echo "$1: it resumed to the same losses"
}

survive killed "kill_node 2" "start_node 2"
survive cut "set_link 2 down" "set_link 2 up"
