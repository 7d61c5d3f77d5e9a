"""`routecert certify`: route and certify from checkpoints."""

import torch
from lightning import LightningModule
from torch.utils.data import DataLoader, TensorDataset

from routecert.callbacks import CertificationCallback
from routecert.cli import settings
from routecert.cli.job import Job
from routecert.storage import hash_json


class _Idle(LightningModule):
    """Gives `Trainer.test` something to run. The callback reads the data itself."""

    def test_step(self, batch: object) -> None:
        pass


def certify_job(job: Job) -> None:
    callback = CertificationCallback(
        job.run.root,
        job.data,
        job.models["completion"].completion(),
        reference=job.models["reference"].reference(job.data.task),
        policy=job.policy,
        certification=job.certification,
        provenance=job.provenance(job.policy, job.certification),
        data_key=hash_json(settings.data_settings(job.stored, for_training=False)),
        progress=job.progress,
    )
    trainer = job.trainer(None, [callback], enable_progress_bar=False)
    trainer.test(_Idle(), DataLoader(TensorDataset(torch.zeros(trainer.world_size))), verbose=False)
    if job.is_main:
        print(f"Certificate: {job.run.certificate}")


def main(args: list[str]) -> int:
    job = Job("certify", args)
    job.prepare()
    with job.working():
        certify_job(job)
    return 0
