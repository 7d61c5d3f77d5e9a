#!/usr/bin/env bash
#SBATCH --job-name=routecert
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=00:15:00
#
# Run a whole study: a job array over seeds, then resplits, tables and the report.
#
#   sbatch slurm/resplits.sh
#   sbatch slurm/resplits.sh --config ptbxl --data.data_dir DIR --seeds 0 1 2 --partition gpu --gpu a100
#   sbatch slurm/resplits.sh --runs RUN...
#
# This job only finds what is missing and submits it, so a finished study asks for no GPU.
# Where jobs may not submit jobs, run it with `bash` on a login node.
#
# Each seed's task takes:
#   --gpu TYPE          v100; `any` for any card, `none` for the CPU
#   --cpus N            4
#   --mem SIZE          32G, or else --mem-per-cpu SIZE
#   --time LIMIT        12:00:00
#   --partition NAME    the default one, or else the first that can run the task
# The tasks and the aggregate take:
#   --account NAME, --qos NAME, --reservation NAME
#   --sbatch OPTION     any other option of sbatch, such as --constraint=volta; repeats
# All other options go to `routecert study`. ROUTECERT_PYTHON names the interpreter (default: the
# checkout's .venv, then python3).
set -eo pipefail # not -u, under which bash before 4.4 refuses an empty array

# Inside a job $0 is a copy in Slurm's spool folder, so the checkout is where sbatch was called.
python=${ROUTECERT_PYTHON:-}
for checkout in "$(dirname "$0")/.." "$PWD" "${SLURM_SUBMIT_DIR:-.}"; do
    if [[ -z $python && -x $checkout/.venv/bin/routecert ]]; then
        python=$(cd "$checkout" && pwd)/.venv/bin/python
    fi
done
export ROUTECERT_PYTHON=${python:-python3}
study=("$ROUTECERT_PYTHON" -u -c 'from routecert.cli import run; run()' study)

# `exec` lets Slurm's SIGTERM reach the training itself.
case ${1:-} in
    --as-task) exec "${study[@]}" "${@:2}" --task "$SLURM_ARRAY_TASK_ID" ;;
    --as-aggregate) exec "${study[@]}" "${@:2}" --aggregate ;;
esac

gpu=v100 cpus=4 mem=32G time=12:00:00 partition='' mem_per_cpu=''
extra=() options=()
while (($#)); do
    case $1 in
        --gpu=* | --cpus=* | --mem=* | --time=* | --partition=* | --sbatch=* | \
            --mem-per-cpu=* | --account=* | --qos=* | --reservation=*)
            set -- "${1%%=*}" "${1#*=}" "${@:2}"
            continue
            ;;
        --gpu | --cpus | --mem | --time | --partition) printf -v "${1#--}" %s "${2:?$1 needs a value}" && shift ;;
        --mem-per-cpu) mem_per_cpu=${2:?$1 needs a value} && shift ;;
        --account | --qos | --reservation) extra+=("$1=${2:?$1 needs a value}") && shift ;;
        --sbatch) extra+=("${2:?$1 needs a value}") && shift ;;
        -h | --help) sed -n '7,/^set /s/^# \?//p' "$0" && exec "${study[@]}" --help ;;
        *) options+=("$1") ;;
    esac
    shift
done

# With `sbatch --array=0-2`, the indices are the seeds, and one task submits for all.
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    first=${SLURM_ARRAY_TASK_MIN:?} last=${SLURM_ARRAY_TASK_MAX:?}
    ((SLURM_ARRAY_TASK_ID == first)) || exit 0
    if ((SLURM_ARRAY_TASK_COUNT != last - first + 1)); then
        echo "error: --array has gaps. Drop it, and list the seeds with --seeds after the script's name." >&2
        exit 2
    fi
    options=(--seeds "$first-$last" "${options[@]}")
fi

# Slurm fills in a partition, an account and a QOS for this short job, which need not suit the others.
# Whether the user gave one of these options before the script's name:
was_named() {
    [[ " ${submit_line%%resplits.sh*}" =~ \ ($1) ]]
}
shared=() first_choice=''
if [[ -n ${SLURM_JOB_ID:-} ]]; then
    submit_line=$(sacct --jobs "$SLURM_JOB_ID" -nXP --format SubmitLine 2>/dev/null) || true
    if [[ -n $submit_line ]]; then
        ! was_named '-p|--part' || shared+=("--partition=$SLURM_JOB_PARTITION")
        ! was_named '-A|--acco' || shared+=("--account=$SLURM_JOB_ACCOUNT")
        ! was_named '-q|--qos' || shared+=("--qos=$SLURM_JOB_QOS")
        ! was_named --reserv || shared+=("--reservation=$SLURM_JOB_RESERVATION")
    else
        # With no record of the command, only what differs from the default can have been named.
        sinfo --noheader --format %P | grep -qxF "$SLURM_JOB_PARTITION*" || first_choice=$SLURM_JOB_PARTITION
        usual=$(sacctmgr -nP show user "${SLURM_JOB_USER:-}" format=DefaultAccount 2>/dev/null) || true
        [[ ${SLURM_JOB_ACCOUNT:-$usual} == "$usual" ]] || shared+=("--account=$SLURM_JOB_ACCOUNT")
        [[ -z ${SLURM_JOB_RESERVATION:-} ]] || shared+=("--reservation=$SLURM_JOB_RESERVATION")
    fi
fi
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU # or the later jobs would see this one's

# The whole minutes in one of Slurm's times: M, M:S, H:M:S, D-H[:M[:S]], or a word for no limit.
minutes() {
    awk -F '[-:]' '{
        if (!/^[0-9]/) print 999999999
        else if (/-/) print ($1 * 24 + $2) * 60 + $3
        else print (NF == 3 ? $1 * 60 + $2 : $1 + 0)
    }' <<<"$1"
}

# The later jobs run this script too. Slurm would refuse its --mem beside a --mem-per-cpu.
script() { sed '/^#SBATCH --mem=/d' "$0"; }

# Prints the first partition that can run `call`, or nothing if that is the default one.
fitting_partition() {
    local option needed usual choice best=''
    for option in "${call[@]}"; do [[ $option != --time=* ]] || needed=$(minutes "${option#*=}"); done
    usual=$(sinfo --noheader --format %P | sed -n 's/\*$//p')
    for choice in $first_choice $usual $(sinfo --noheader --format %R); do
        # By default Slurm accepts a job that is too long for its partition, and never starts it.
        (($(minutes "$(sinfo --noheader --partition "$choice" --format %l)") >= needed)) || continue
        best=${best:-$choice} # the trial also fails on what will pass, such as a node that is down
        if "${call[@]}" "--partition=$choice" --test-only <(script) >/dev/null 2>&1; then
            best=$choice && break
        fi
    done
    [[ $best == "$usual" ]] || echo "$best"
}

# Submits the script with the options in `job`, and prints the job's number.
submit() {
    local call=(sbatch --parsable --requeue --open-mode=append --nodes=1 --ntasks=1 "${shared[@]}" "${job[@]}")
    local choice='' number
    if [[ -z ${SBATCH_PARTITION:-} && ! " ${call[*]} $(grep '^#SBATCH' "$0")" =~ \ (-p|--part) ]]; then
        choice=$(fitting_partition)
        [[ -z $choice ]] || echo "Taking the partition $choice for ${job[0]#*=}" >&2
    fi
    number=$("${call[@]}" ${choice:+"--partition=$choice"} <(script) "$1" "${options[@]}") && echo "${number%%;*}"
}

task_memory=("--mem=$mem") aggregate_memory=(--mem=8G) without_gpus=()
[[ -z $mem_per_cpu ]] || task_memory=("--mem-per-cpu=$mem_per_cpu") aggregate_memory=(--mem-per-cpu=8G)
for option in "${extra[@]}"; do
    case $option in # Slurm refuses two ways of asking for memory
        --mem | --mem=* | --mem-per-cpu*) task_memory=() aggregate_memory=() ;;
        --mem-per-gpu*) task_memory=() ;;
    esac
    [[ $option =~ ^(-G|--gres|--gpu|--[a-z]+-per-gpu) ]] || without_gpus+=("$option")
done

after=()
pending=$("${study[@]}" "${options[@]}" --pending)
if [[ -n $pending ]]; then
    job=(--job-name=routecert-seed "--array=$pending" "--cpus-per-task=$cpus" "--time=$time" "${task_memory[@]}")
    [[ -z $partition ]] || job+=("--partition=$partition")
    case $gpu in
        none) ;;
        any) job+=(--gres=gpu:1) ;;
        *) job+=("--gres=gpu:$gpu:1") ;;
    esac
    job+=("${extra[@]}")
    array=$(submit --as-task)
    echo "Training: job $array, tasks $pending"
    # After a failed seed too: the aggregate then names it and marks the result as partial.
    after=("--dependency=afterany:$array")
else
    echo "Training: nothing is missing"
fi
job=(--job-name=routecert-aggregate --cpus-per-task=1 --time=01:00:00 "${aggregate_memory[@]}")
job+=("${without_gpus[@]}" "${after[@]}")
aggregate=$(submit --as-aggregate)
echo "Resplits and report: job $aggregate"
