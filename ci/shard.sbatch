#!/usr/bin/env bash
# One shard of check, fuzz or gate, as a task of a Slurm job array. Copy it, and add your partition,
# GPUs and time limit.
#
# usage: sbatch --wait --array=1-N shard.sbatch FOLDER N lockstep COMMAND [ARGUMENT...]
#        lockstep merge FOLDER/*.json
#
# To run a shard again, give only its number to --array, and the same N.
#SBATCH --job-name=lockstep
#SBATCH --ntasks=1
#SBATCH --requeue
set -euo pipefail

if (($# < 4)) || [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
  sed -n '5,6s/^# //p' "$0" >&2
  exit 2
fi
folder=$1 count=$2 index=$SLURM_ARRAY_TASK_ID
shift 2

own=(--shard "$index/$count" --json "$folder/$index.json")
# Two gates cannot build in one folder.
[[ $2 != gate || " $* " == *" --work"[\ =]* ]] || own+=(--work "$folder/work-$index")
mkdir -p "$folder"
# If the program does not even start, an earlier result must not stand in for this one.
rm -f "$folder/$index.json"
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_ON_NODE:-1}}
exec "$@" "${own[@]}"
