#!/usr/bin/env bash
# Run the main commands with each dependency at its lower bound in pyproject.toml, in a venv of their own.
# The oldest torch is pip's default build, which takes about 6 GB on Linux.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$PWD/build/lower-bounds
"${PYTHON:-python3}" -m venv "$folder/venv"
"$folder/venv/bin/python" - >"$folder/bounds.txt" <<'PYTHON'
import pathlib, tomllib
for wanted in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(wanted.partition(",")[0].replace(">=", "=="))
PYTHON
"$folder/venv/bin/pip" install --no-compile --requirement "$folder/bounds.txt" hypothesis openpyxl pytest

export PYTHONPATH=$PWD WANDB_MODE=offline ROUTECERT_CACHE=$folder/work/cache
rm -rf "$folder/work" && mkdir "$folder/work" && cd "$folder/work"
python=$folder/venv/bin/python
routecert() { "$python" "$PYTHONPATH/train.py" "$@"; }

# The readers' libraries are imported only for files, so one run is on a table and one on ECG records.
"$python" -c 'import pathlib; from tests.datamodules import tiny
tiny.thyroid(pathlib.Path("data")), tiny.ptbxl(pathlib.Path("ecg"))'
routecert fit --run_dir simulated --trainer.max_epochs 2
routecert fit --run_dir table --config thyroid --config auto --data.data_dir data
routecert fit --run_dir records --config ptbxl --data.data_dir ecg --reference_trainer.max_epochs 2
for run in simulated table records; do
    routecert verify "$run"
    routecert export --run_dir "$run" --out "$run-bundle"
done
routecert report simulated
# Workbooks, compressed HDF5 and a user's estimator each have a library of their own.
cd "$PYTHONPATH"
"$python" -m pytest -q tests/test_tables.py tests/datamodules/test_own_data.py tests/pipeline/test_from_frame.py \
    -k "test_tables or test_own_data or estimator"
echo "The lower bounds work."
