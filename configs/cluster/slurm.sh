#!/usr/bin/env bash
# Trains on several nodes, and queues itself again two minutes before each time limit. Its arguments go to `fit`:
#   sbatch slurm.sh --config configs/pretrain/mini.yaml --data.root books --trainer.default_root_dir runs/mini
#SBATCH --job-name=seqknobs
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# `fit` makes this file once it has saved at the warning.
export SEQKNOBS_REQUEUE_FILE="${SLURM_SUBMIT_DIR:-$PWD}/.requeue-$SLURM_JOB_ID"
rm -f "$SEQKNOBS_REQUEUE_FILE"

srun --kill-on-bad-exit seqknobs fit --config configs/cluster/multi_gpu.yaml \
  --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"
status=$?

# srun reports the worst task, which it may have killed after the save. 138 is a warning that came outside training.
if [ -e "$SEQKNOBS_REQUEUE_FILE" ] || [ "$status" -eq 138 ]; then
  rm -f "$SEQKNOBS_REQUEUE_FILE"
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
