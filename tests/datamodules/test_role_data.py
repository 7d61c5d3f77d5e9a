import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from routecert import datamodules
from routecert.datamodules import PTBXL, Simulated
from routecert.errors import InputError
from tests.datamodules.reading import cases_of

SMALL = dict.fromkeys(("reference", "completion", "tuning", "calibration", "evaluation"), 50)


def test_loader_gives_each_case_once_in_the_recorded_order():
    data = Simulated(sizes=SMALL, batch_size=16)
    for role, ids in data.splits.case_ids.items():
        assert [case for batch in data.loader(role) for case in batch["case_id"]] == ids
    shuffled = [case for batch in data.loader("reference", shuffle=True) for case in batch["case_id"]]
    assert shuffled != data.splits.case_ids["reference"]
    assert sorted(shuffled) == sorted(data.splits.case_ids["reference"])


def test_split_follows_its_own_seed_and_not_the_training_seed(tiny_ptbxl):
    def split(training_seed, split_seed):
        torch.manual_seed(training_seed)
        np.random.seed(training_seed)  # noqa: NPY002
        return PTBXL(str(tiny_ptbxl), split_seed=split_seed).splits.case_ids

    assert split(0, 0) == split(1, 0) != split(0, 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_streaming_gives_what_memory_gives(tiny_ptbxl, workers):
    options = {"data_dir": str(tiny_ptbxl), "masking": "rates", "mask_rates": 0.5}
    streamed = PTBXL(**options, memory_gb=0, num_workers=workers, batch_size=7)
    loader = streamed.loader("reference", shuffle=True)
    assert (loader.dataset.held, loader.num_workers) == (None, workers)
    held = cases_of(PTBXL(**options))
    np.testing.assert_equal(cases_of(streamed), held)
    for batch in loader:
        np.testing.assert_equal(
            batch["sources"]["limb"].numpy(), np.array([held[c]["limb"] for c in batch["case_id"]])
        )


def test_memory_limit_covers_all_roles_together(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl), memory_gb=10 * 48_000 / 1e9)
    assert data.loader("calibration").dataset.held is not None
    assert data.loader("evaluation").dataset.held is None


def test_streaming_module_can_be_sent_to_a_spawned_process(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl), memory_gb=0, num_workers=0)
    cases = cases_of(data, "tuning")
    np.testing.assert_equal(cases_of(pickle.loads(pickle.dumps(data)), "tuning"), cases)


def test_distributed_sampler_shards_a_loader():
    loader = Simulated(sizes=SMALL).loader("reference", shuffle=True)
    samplers = (DistributedSampler(loader.dataset, 2, rank) for rank in (0, 1))
    shards = (DataLoader(loader.dataset, 64, sampler=s, collate_fn=loader.collate_fn) for s in samplers)
    first, second = (set(next(iter(shard))["case_id"]) for shard in shards)
    assert (len(first), len(first | second)) == (25, 50)


def test_changing_a_batch_leaves_the_data_as_it_was():
    data = Simulated(sizes=SMALL)
    next(iter(data.loader("tuning")))["sources"]["xray"].fill_(torch.nan)
    assert next(iter(data.loader("tuning")))["sources"]["xray"].isfinite().all()


def test_options_that_need_no_retraining_leave_the_split_and_hash_alone():
    plain = Simulated(sizes=SMALL).splits
    changed = Simulated(sizes=SMALL, costs={"xray": 9}, masking="every", num_workers=0)
    assert changed.task.sources[-1].cost == 9
    assert (changed.splits.case_ids, changed.splits.data_hash) == (plain.case_ids, plain.data_hash)


def test_role_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="no audit role"):
        Simulated(sizes=SMALL).loader("audit")


@pytest.mark.parametrize("name", datamodules.DATA_SETS)
def test_every_option_has_help_and_the_shared_ones_show(name):
    from jsonargparse import ArgumentParser

    parser = ArgumentParser()
    options = parser.add_class_arguments(getattr(datamodules, name))
    assert {"batch_size", "split_seed", "masking"} <= set(options)
    assert [action.dest for action in parser._actions if not action.help] == []


@pytest.mark.slow
def test_import_loads_no_reader_library():
    code = "import sys,lightning;a = {*sys.modules};import routecert.datamodules;print(*{*sys.modules} - a)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "routecert.datamodules" in loaded.split()
    assert not {"wfdb", "pandas", "requests", "pyarrow"} & set(loaded.split())
