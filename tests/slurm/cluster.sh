# shellcheck shell=bash
# A Slurm cluster of one node, on the loopback of namespaces that end with the test.

# shellcheck source=tests/support/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/checks.sh"

# Runs this script again as the first process of new namespaces, so no daemon can outlive it.
enter_namespaces() {
  [[ $$ != 1 ]] || return 0
  local program isolate=(unshare --net --uts --pid --fork --kill-child --mount-proc)
  PATH=$PATH:/usr/sbin:/sbin
  for program in ip munged mungekey slurmctld slurmd sbatch; do
    command -v "$program" >/dev/null || skip "$program is not installed"
  done
  "${isolate[@]}" true || skip "it takes root, and the right to make namespaces"
  exec "${isolate[@]}" env --ignore-environment PATH="$PATH" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" "$0" "$@"
}

node_is_idle() { [[ $(sinfo --noheader --partition low --format %t) == idle ]]; }

# start_cluster FOLDER: jobs of the partition "high" pre-empt those of "low".
start_cluster() {
  local folder=$1
  mkdir -p "$folder"/{state,spool,tmp}
  hostname localhost
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo # With 127.0.0.1 alone, getaddrinfo finds no address.

  export SLURM_CONF=$folder/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
TmpFS=$folder/tmp
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
END
  mungekey --create --keyfile "$folder/munge.key"
  munged --foreground --force --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" &>"$folder/munged.log" &
  wait_until test -S "$folder/munge.socket"
  slurmctld -D &>"$folder/slurmctld.log" &
  slurmd -D &>"$folder/slurmd.log" &
  wait_until node_is_idle
}
