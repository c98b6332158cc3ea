#!/bin/bash
# One task of the array: shard.sbatch SHARDS DATABASE [attune tune options]
#
# SQLite's locks cannot be trusted on a network file system. So the tuner writes to the node's own disk, and the
# shard is published by a rename: when the tuner ends, or when Slurm stops the job at its time limit.
set -euo pipefail

shards=$1
database=$2
shift 2
published=$database.shards/$SLURM_ARRAY_TASK_ID.db
scratch=$(mktemp -d)

publish() {
  if [[ -f $scratch/tuning.db ]]; then
    # A merge, unlike a copy, leaves out a transaction that was cut off.
    "$ATTUNE" db merge -o "$scratch/clean.db" "$scratch/tuning.db" > /dev/null
    cp -- "$scratch/clean.db" "$published.new"
    mv -- "$published.new" "$published"
  fi
  rm -rf -- "$scratch"
}
trap publish EXIT
trap 'exit 143' TERM

for earlier in "$database" "$published"; do
  if [[ -f $earlier ]]; then "$ATTUNE" db merge -o "$scratch/tuning.db" "$earlier" > /dev/null; fi
done
"$ATTUNE" tune "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" --db "$scratch/tuning.db"
