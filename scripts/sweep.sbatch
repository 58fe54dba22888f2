#!/usr/bin/env bash
# A sweep as a Slurm job array. Set the resources for your cluster, and submit it where euler-jax is installed:
#
#     sbatch --array=0-15 scripts/sweep.sbatch SPEC DIR
#
# A task that reaches its time limit saves its work and goes back in the queue. After any other stop, submit the array
# again, with the same or any other range, to finish what is left.
#SBATCH --job-name=euler-jax
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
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

# Slurm sends USR1 two minutes before the time limit, and on some clusters at pre-emption. It does not requeue a task
# that then exits, so the task asks for that itself. TERM comes from scancel, or from a pre-emption that Slurm requeues.
sweep=
stop() {
    [[ -n $sweep ]] && kill -TERM "$sweep" 2>/dev/null || true # the sweep saves, and exits with 143
}
requeue=false
trap 'requeue=true; stop' USR1
trap 'requeue=false; stop' TERM

euler-jax sweep "$spec" --out "$folder" --shard "$((offset / step))/$count" "$@" &
sweep=$!
while kill -0 "$sweep" 2>/dev/null; do
    wait "$sweep" || true # a signal ends the wait early
done
status=0
wait "$sweep" || status=$?

# A sweep that failed would only fail again, so it is requeued only if it was stopped.
if $requeue && ((status == 143)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
