#!/usr/bin/env bash
# A sweep as a Slurm job array. Set the resources for your cluster, and submit it where euler-jax is installed:
#
#     sbatch --array=0-15 scripts/sweep.sbatch SPEC DIR
#
# Submit it again, with the same or any other unbroken range, to finish what is left.
#SBATCH --job-name=euler-jax
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
#SBATCH --open-mode=append
set -euo pipefail

usage="usage: sbatch --array=0-N $(basename "$0") SPEC DIR"
spec=${1:?$usage}
folder=${2:?$usage}
shift 2
part=$((${SLURM_ARRAY_TASK_ID:?$usage} - SLURM_ARRAY_TASK_MIN))

# With exec, the SIGTERM that comes before the time limit, or with pre-emption, reaches the sweep, which saves.
exec euler-jax sweep "$spec" --out "$folder" --shard "$part/$SLURM_ARRAY_TASK_COUNT" "$@"
