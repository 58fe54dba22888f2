#!/usr/bin/env bash
# A sweep as a Slurm job array. Set the resources for your cluster, and submit it where euler-jax is installed:
#
#     sbatch --array=0-15 scripts/sweep.sbatch SPEC DIR
#
# Submit it again, with the same or any other evenly spaced range, to finish what is left.
#SBATCH --job-name=euler-jax
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
#SBATCH --open-mode=append
set -euo pipefail

usage="usage: sbatch --array=0-N sweep.sbatch SPEC DIR"
spec=${1:?$usage}
folder=${2:?$usage}
shift 2

# Slurm tells a task the array's ends, size and step, but not its list. They give its place only if there are no gaps.
offset=$((${SLURM_ARRAY_TASK_ID:?$usage} - SLURM_ARRAY_TASK_MIN))
step=${SLURM_ARRAY_TASK_STEP:-1}
count=$SLURM_ARRAY_TASK_COUNT
if ((offset % step || SLURM_ARRAY_TASK_MIN + (count - 1) * step != SLURM_ARRAY_TASK_MAX)); then
    echo "error: the array of $count tasks from $SLURM_ARRAY_TASK_MIN to $SLURM_ARRAY_TASK_MAX has gaps;" \
        "submit a whole range, such as --array=0-$((count - 1)), which does only what is left" >&2
    exit 2
fi

# With exec, the SIGTERM that comes before the time limit, or with pre-emption, reaches the sweep, which saves.
exec euler-jax sweep "$spec" --out "$folder" --shard "$((offset / step))/$count" "$@"
