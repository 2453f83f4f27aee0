#!/usr/bin/env bash
# Usage: sbatch [SBATCH_OPTION ...] tools/slurm/train.sbatch build/trainer conf=NAME [OVERRIDE ...]
# One run, over as many allocations as it takes. Ask for one task for each GPU.

#SBATCH --job-name=trainer
#SBATCH --requeue
#SBATCH --open-mode=append
# This long before the time limit, the ranks are told to save and stop. It must cover a step and a save.
#SBATCH --signal=USR1@300

# SIGTERM is scancel, or a pre-emption after which Slurm requeues the job itself.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

srun --mpi=pmix "$@"
status=$?

# 75 is a stop with work left; 138 is a SIGUSR1 that came before the program began.
if ((status == 75 || status == 138)) && ! $ended_by_slurm; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
