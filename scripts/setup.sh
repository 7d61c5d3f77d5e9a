#!/usr/bin/env bash
# Create .venv with the tested versions, unless it is up to date:  scripts/setup.sh TORCH [EXTRA]
#
# TORCH is `cu126`, `cpu`, `default` (pip's choice) or `auto`. Only the CUDA 12.6 build has kernels for
# cards older than compute capability 7.5, such as the V100, and the default build needs driver 580.
# `auto` takes cu126 on seeing an older card or driver. A login node has no card, so say `cu126` there.
# With TORCH_ONLY=1 the script prints its choice and stops.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1:-auto} extra=${2:-}

ask() { nvidia-smi "--query-gpu=$1" --format=csv,noheader 2>/dev/null || true; }

if [[ $build == auto ]]; then
    build=default needed_driver=525
    for capability in $(ask compute_cap); do
        [[ $capability =~ ^([0-9]+)\.([0-9])$ ]] || continue
        ((BASH_REMATCH[1] * 10 + BASH_REMATCH[2] >= 75)) || build=cu126
        ((BASH_REMATCH[1] < 10)) || needed_driver=580 # CUDA 12.6 has no kernels for these
    done
    if [[ $(ask driver_version) =~ ^([0-9]{3,})\. ]]; then
        driver=${BASH_REMATCH[1]}
        ((driver >= 580)) || build=cu126
        if ((driver < needed_driver)); then
            echo "The NVIDIA driver is $driver, and torch needs $needed_driver for this card." \
                "Until it is updated, add --trainer.accelerator cpu." >&2
            build=default
        fi
    fi
fi
if [[ ! $build =~ ^(cu126|cpu|default)$ ]]; then
    echo "error: TORCH is '$build'. Choose from auto, cu126, cpu and default." >&2
    exit 2
fi
if [[ -n ${TORCH_ONLY:-} ]]; then
    echo "$build"
    exit
fi

[[ -t 1 ]] || export PIP_QUIET=2 # only errors, as a log should show the run
stamp=.venv/installed${extra:+-$extra}
wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
if [[ ! -x .venv/bin/pip ]]; then
    if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "error: RouteCert needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.12" >&2
        exit 2
    fi
    "${PYTHON:-python3}" -m venv .venv
fi
if [[ $build != default ]] && ! compgen -G ".venv/lib/*/site-packages/torch-*+$build.dist-info" >/dev/null; then
    # uv knows where PyTorch publishes each build.
    .venv/bin/pip install uv
    .venv/bin/uv pip install --python .venv/bin/python --torch-backend "$build" --reinstall-package torch \
        "$(grep '^torch==' constraints.txt)"
    rm -f .venv/installed*
fi
if [[ $(cat "$stamp" 2>/dev/null) != "$wanted" ]]; then
    .venv/bin/pip install --constraint constraints.txt --editable ".${extra:+[$extra]}"
    echo "$wanted" | tee .venv/installed >"$stamp"
fi
