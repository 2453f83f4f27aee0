#!/usr/bin/env bash
# Usage: sbatch --array=0-LAST tools/slurm/sweep.sbatch build/trainer conf=NAME KEY=A,B,C [...]
# Array task N runs job N of the sweep, and is requeued as train.sbatch is.

#SBATCH --job-name=trainer-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300

task=${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=0-LAST}
job=${SLURM_ARRAY_JOB_ID}_$task # For one of the tasks, SLURM_JOB_ID names the whole array.
trap : TERM

# Without PMIx the ranks connect through Gloo, and only --wait makes Slurm end a frozen one.
[[ $(srun --mpi=list 2>&1) == *pmix* ]] && mpi=pmix || mpi=none
# A rank must see its neighbours' GPUs to use NVLink, and --gpus-per-task would hide them.
srun --mpi="${SLURM_MPI_TYPE:-$mpi}" --wait=120 --gpu-bind=none "$@" --multirun --job-index "$task"
status=$?

if [[ $status =~ ^(75|138)$ && $(squeue -h -j "$job" -o %T) == RUNNING ]]; then
  scontrol requeue "$job"
fi
exit "$status"
