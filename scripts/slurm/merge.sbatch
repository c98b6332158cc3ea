#!/bin/bash
# Adds the published shards to the database, and fails if one is missing: merge.sbatch SHARDS DATABASE
set -euo pipefail

shards=$1
database=$2
found=()
for ((shard = 1; shard <= shards; shard++)); do
  if [[ -f $database.shards/$shard.db ]]; then
    found+=("$database.shards/$shard.db")
  else
    echo "shard $shard published nothing; see $database.shards/$shard.log" >&2
  fi
done
[[ ${#found[@]} -gt 0 ]]
"$ATTUNE" db merge -o "$database" "${found[@]}"
"$ATTUNE" db show "$database"
[[ ${#found[@]} -eq $shards ]]
