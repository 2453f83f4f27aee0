#!/usr/bin/env bash
# Usage: sbatch --array=0-LAST tools/slurm/sweep.sbatch build/trainer conf=NAME KEY=A,B,C [...]
# Array task N runs job N of the sweep, and is requeued as train.sbatch is.

#SBATCH --job-name=trainer-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300

task=${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=0-LAST}
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

srun --mpi=pmix "$@" --multirun --job-index "$task"
status=$?

if ((status == 75 || status == 138)) && ! $ended_by_slurm; then
  # Not SLURM_JOB_ID: for one of the tasks, that names the whole array.
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$task"
fi
exit "$status"
