# shellcheck shell=bash
# Starts a Slurm of one node, with its configuration, key and state in the current folder.
# The caller is root in namespaces of its own, which hold only loopback and end with it.

# wait_until WHAT COMMAND...
wait_until() {
  local deadline=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { tail -n 20 ./*.log >&2; echo "timed out: $1" >&2; exit 1; }
    sleep 0.2
  done
}

node_is_idle() { [[ $(sinfo --noheader --format=%T) == idle ]]; }

start_slurm() {
  hostname localhost
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo sees no IPv4 at all
  export SLURM_CONF=$PWD/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=lockstep
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
END
  mkdir state spool
  mungekey --create --keyfile munge.key
  munged --foreground --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" \
    --pid-file "$PWD/munge.pid" --seed-file "$PWD/munge.seed" >munged.log 2>&1 &
  wait_until munged munge --no-input --socket munge.socket
  slurmctld -D >slurmctld.log 2>&1 &
  slurmd -D -N localhost >slurmd.log 2>&1 &
  wait_until "an idle node" node_is_idle
}
