#!/usr/bin/env bash
# Usage: sbatch [SBATCH_OPTION ...] tools/slurm/train.sbatch build/trainer conf=NAME [OVERRIDE ...]
# One run, over as many allocations as it takes. Ask for one task for each GPU.

#SBATCH --job-name=trainer
#SBATCH --requeue
#SBATCH --open-mode=append
# This long before the time limit, the ranks are told to stop. It must cover a step and a save.
#SBATCH --signal=USR1@300

trap : TERM # Stay while the ranks save.

# Without PMIx the ranks connect through Gloo, and only --wait makes Slurm end a frozen one.
[[ $(srun --mpi=list 2>&1) == *pmix* ]] && mpi=pmix || mpi=none
# A rank must see its neighbours' GPUs to use NVLink, and --gpus-per-task would hide them.
srun --mpi="${SLURM_MPI_TYPE:-$mpi}" --wait=120 --gpu-bind=none "$@"
status=$?

# 75 is a stop with work left; 138 is a SIGUSR1 that came before the program began. A job that
# is no longer RUNNING was cancelled, or pre-empted and requeued by Slurm itself.
if [[ $status =~ ^(75|138)$ && $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
