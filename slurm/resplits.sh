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
#   --gpu TYPE        v100; `any` for any card, `none` for the CPU
#   --cpus N          4
#   --mem SIZE        32G
#   --time LIMIT      12:00:00
#   --partition NAME  this job's partition
#   --sbatch OPTION   any other option of sbatch, such as --constraint=volta; repeats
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

gpu=v100 cpus=4 mem=32G time=12:00:00 partition=${SLURM_JOB_PARTITION:-}
extra=() options=()
while (($#)); do
    case $1 in
        --gpu=* | --cpus=* | --mem=* | --time=* | --partition=* | --sbatch=*)
            set -- "${1%%=*}" "${1#*=}" "${@:2}"
            continue
            ;;
        --gpu | --cpus | --mem | --time | --partition) printf -v "${1#--}" %s "${2:?$1 needs a value}" && shift ;;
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

submit=(sbatch --parsable --requeue --open-mode=append --nodes=1 --ntasks=1)
[[ -z ${SLURM_JOB_ACCOUNT:-} ]] || submit+=("--account=$SLURM_JOB_ACCOUNT")
aggregate=(--job-name=routecert-aggregate --cpus-per-task=1 --mem=8G --time=01:00:00)
[[ -z ${SLURM_JOB_PARTITION:-} ]] || aggregate+=("--partition=$SLURM_JOB_PARTITION")

pending=$("${study[@]}" "${options[@]}" --pending)
if [[ -n $pending ]]; then
    task=(--job-name=routecert-seed "--array=$pending" "--cpus-per-task=$cpus" "--mem=$mem" "--time=$time")
    [[ -z $partition ]] || task+=("--partition=$partition")
    case $gpu in
        none) ;;
        any) task+=(--gres=gpu:1) ;;
        *) task+=("--gres=gpu:$gpu:1") ;;
    esac
    array=$("${submit[@]}" "${task[@]}" "${extra[@]}" "$0" --as-task "${options[@]}")
    echo "Training: job ${array%%;*}, tasks $pending"
    # After a failed seed too: the aggregate then names it and marks the result as partial.
    aggregate+=("--dependency=afterany:${array%%;*}")
else
    echo "Training: nothing is missing"
fi
job=$("${submit[@]}" "${aggregate[@]}" "$0" --as-aggregate "${options[@]}")
echo "Resplits and report: job ${job%%;*}"
