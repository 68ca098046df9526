# shellcheck shell=bash
# A Slurm cluster of two nodes, each with a network, a name, processes and a /dev/shm of its own. The script that
# sources this is the head node, and must be the first process of new namespaces, so that nothing outlives it.

work=${work:?a folder for the files of the cluster}

# node_run N COMMAND...
node_run() { nsenter --target "$(cat "$work/node$1.pid")" --net --uts --pid --mount --ipc --wd="$PWD" "${@:2}"; }

start_node() {
  local spool=$work/spool-node$1 link=to-node$1
  rm -rf "$spool" && mkdir "$spool"
  unshare --net --uts --ipc --pid --fork --mount-proc --kill-child bash -c 'while :; do sleep 1000 & wait; done' 2>/dev/null &
  local parent=$! first=
  disown
  until first=$(pgrep --parent "$parent"); do sleep 0.05; done
  until [[ -n $(pgrep --parent "$first") ]]; do sleep 0.05; done
  echo "$first" >"$work/node$1.pid"
  ip link delete "$link" 2>/dev/null || true
  ip link add "$link" master cluster up type veth peer name eth0 netns "$first"
  node_run "$1" bash -euc "hostname node$1 && mount -t tmpfs none /dev/shm && ip link set lo up &&
    ip address add 10.77.0.$1/24 dev eth0 && ip link set eth0 up && slurmd -N node$1"
}

kill_node() { kill -KILL "$(cat "$work/node$1.pid")"; }
set_link() { ip link set "to-node$1" "$2"; }

await_nodes() {
  for _ in {1..120}; do
    if [[ $(sinfo --noheader --states=idle --responding --format=%D) == 2 ]]; then return; fi
    scontrol update 'NodeName=node[1-2]' State=resume 2>/dev/null || true
    sleep 0.5
  done
  sinfo && tail -n 20 "$work"/*.log && return 1
}

start_cluster() {
  hostname head
  ip link set lo up
  ip link add cluster up type bridge
  ip address add 10.77.0.100/24 dev cluster
  printf '%s\n' '127.0.0.1 localhost' '10.77.0.100 head' '10.77.0.1 node1' '10.77.0.2 node2' >"$work/hosts"
  mount --bind "$work/hosts" /etc/hosts
  mungekey --create --keyfile "$work/munge.key"
  munged --force --key-file "$work/munge.key" --socket "$work/munge" --pid-file "$work/munge.pid" \
    --log-file "$work/munge.log" --seed-file "$work/munge.seed"
  export SLURM_CONF=$work/slurm.conf
  cat >"$SLURM_CONF" <<EOF
ClusterName=scoria
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=$work/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
SlurmdTimeout=20
MessageTimeout=5
TCPTimeout=1
TmpFS=/dev/shm
KillWait=5
StateSaveLocation=$work
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd-%n.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd-%n.log
NodeName=node[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
EOF
  slurmctld
  start_node 1
  start_node 2
  await_nodes
}
