#!/bin/sh
# Four shards with two GPUs each. A shard that is preempted and requeued goes on where it stopped.
#SBATCH --array=1-4
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
set -e

scoria doctor --expect-gpus 2
exec scoria jobs run jobs.toml --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" --slots 2 \
  --times test-times.json --time-limit 4h --out "results/$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID"
