#!/bin/bash
# Runs scripts/slurm on a real one-node Slurm: slurm_test.sh SOURCE_DIR ATTUNE
#
# The cluster lives in network and process namespaces of its own, so it listens only on a private loopback, and
# its daemons end with the test. Exit status 77 means that the test cannot run here.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ ${1:-} != --inside ]]; then
  for program in munged mungekey slurmctld slurmd sbatch ip; do
    command -v $program > /dev/null || { echo "skipped: $program is missing"; exit 77; }
  done
  isolate=(unshare --net --uts --pid --fork --kill-child --mount-proc)
  if [[ $EUID -ne 0 ]] || ! "${isolate[@]}" true; then
    echo "skipped: it needs root, and namespaces"
    exit 77
  fi
  exec "${isolate[@]}" "$0" --inside "$@"
fi

source_dir=$2
export ATTUNE=$3
folder=$(mktemp -d)
finish() {
  [[ $? -eq 0 ]] || tail -n 20 "$folder"/*.log "$folder"/*.shards/*.log
  rm -rf "$folder"
}
trap finish EXIT
cd "$folder"
chmod 755 .
hostname localhost
ip link set lo up
# Slurm asks the resolver only for families in which the host has an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF=$folder/slurm.conf
cat > slurm.conf <<CONFIG
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES State=UP
CONFIG
mkdir state spool
mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munge.pid" \
  --log-file="$folder/munge.log" --seed-file="$folder/munge.seed"
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D > slurmd.log 2>&1 &

cat > 'three shapes.csv' <<SHAPES
batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim
1,4,1,1,256,64
2,4,1,1,256,64
3,4,1,1,256,64
SHAPES

submit_and_wait() {
  "$source_dir/scripts/slurm/submit" 2 team.db --cpus-per-task=1 -- \
    --workload 'three shapes.csv' --device sim:mi300x --budget 0 --jobs 1
  for _ in {1..600}; do
    [[ -z $(squeue --noheader) ]] && return
    sleep 0.3
  done
  return 1
}

submit_and_wait
[[ $(scontrol show job --oneliner | grep -c 'JobState=COMPLETED') -eq 3 ]]
grep -q 'shapes_tuned: 1' team.db.shards/1.log
grep -q 'shapes_tuned: 2' team.db.shards/2.log
[[ $("$ATTUNE" db show team.db --csv | grep -c estimated) -eq 3 ]]

"$ATTUNE" db export team.db -o first.tsv
submit_and_wait
grep -q 'already_tuned: 2' team.db.shards/2.log
"$ATTUNE" db export team.db | cmp - first.tsv

# With an sbatch that only answers: a GPU that nobody asked Slurm for gets a note.
mkdir fake
printf '#!/bin/sh\necho 1\n' > fake/sbatch
chmod +x fake/sbatch
notes() { PATH=$folder/fake:$PATH "$source_dir/scripts/slurm/submit" 2 other.db "$@" -- --device hip:0 2>&1 > /dev/null; }
[[ $(notes --time=5) == *--gpus=1* && -z $(notes --gpus=1) ]]
