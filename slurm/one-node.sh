#!/usr/bin/env bash
# Start or stop a private one-node Slurm, to try slurm/resplits.sh without a cluster.
#
#   slurm/one-node.sh start DIR      then: export SLURM_CONF=DIR/slurm.conf
#   slurm/one-node.sh stop DIR
#
# It needs root and Debian's slurmctld, slurmd, slurm-client and munge. It listens on 127.0.0.1 only,
# and keeps its key, state and logs in DIR. The node declares 16 cores, 128 GB, two V100s and one A100,
# whatever the machine has: the cards are placeholders that CUDA is not told of, and jobs compute on the CPU.
# As at many sites, the default partition is too short for training.
set -euo pipefail
PATH=$PATH:/usr/sbin

fail() {
    echo "error: $1" >&2
    exit 2
}

write_config() {
    local ports card
    read -ra ports < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(listener.getsockname()[1] for listener in held))')
    cat >"$dir/slurm.conf" <<CONFIG
ClusterName=routecert
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmdPort=${ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=131072 Gres=gpu:v100:2,gpu:a100:1
PartitionName=main Nodes=localhost Default=YES MaxTime=02:00:00 State=UP
PartitionName=gpu Nodes=localhost MaxTime=INFINITE State=UP
CONFIG
    for card in 0 1 2; do ln -sf /dev/null "$dir/gpu$card"; done
    printf 'Name=gpu Type=%s File=%s Flags=no_gpu_env\n' v100 "$dir/gpu[0-1]" a100 "$dir/gpu2" >"$dir/gres.conf"
}

# Slurm listens on the address of the host's name, so each daemon gets a private one.
as_localhost() {
    unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"
}

start() {
    ((EUID == 0)) || fail "Slurm's daemons need root. Use sudo."
    [[ ! -e $dir/slurmctld.pid ]] || fail "A Slurm runs in $dir already. Stop it first."
    mkdir -p "$dir/state" "$dir/spool"
    write_config
    trap stop EXIT
    mungekey --create --force --keyfile "$dir/munge.key"
    munged --force --key-file "$dir/munge.key" --socket "$dir/munge.socket" --pid-file "$dir/munged.pid" \
        --log-file "$dir/munged.log" --seed-file "$dir/munge.seed" 2>"$dir/munged.err"
    as_localhost slurmctld -c
    as_localhost slurmd -N localhost
    for _ in {1..150}; do
        if [[ $(sinfo --noheader --partition main --format %t 2>/dev/null) == idle ]]; then
            trap - EXIT
            echo "export SLURM_CONF=$SLURM_CONF"
            return
        fi
        sleep 0.2
    done
    fail "The node did not come up. See slurmctld.log and slurmd.log in $dir."
}

stop() {
    local daemon pid
    if [[ -e $dir/slurmctld.pid ]]; then
        scancel --user root || true
        for _ in {1..200}; do
            [[ -n $(squeue --noheader 2>/dev/null) ]] || break
            sleep 0.2
        done
    fi
    for daemon in slurmd slurmctld munged; do
        pid=$(cat "$dir/$daemon.pid" 2>/dev/null) || continue
        # A pid file outlives a reboot, after which its number may be another program's.
        if [[ $(cat "/proc/$pid/comm" 2>/dev/null) == "$daemon" ]]; then
            kill "$pid"
            timeout 20 tail --pid "$pid" --sleep-interval 0.1 --follow /dev/null || true
        fi
        rm -f "$dir/$daemon.pid"
    done
}

[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || fail "Usage: $0 start|stop DIR"
dir=$(realpath --canonicalize-missing "$2")
[[ $dir =~ ^[[:alnum:]/._-]{1,70}$ ]] || fail "Slurm cannot keep its sockets in $dir. Choose a short, plain path."
export SLURM_CONF=$dir/slurm.conf
"$1"
