"""`routecert fit`: train what is missing, then certify."""

import signal
import sys

from lightning.pytorch.utilities.exceptions import SIGTERMException

from routecert.cli.certify import certify_job
from routecert.cli.job import Job
from routecert.cli.training import train_missing
from routecert.storage import write_json
from routecert.study.rehearsal import rehearse


def main(args: list[str]) -> int:
    job = Job("fit", args)
    job.prepare()
    try:
        with job.working():
            for note in job.data.splits.notes if job.is_main else ():
                print(note)
            train_missing(job)
            if job.config.certify:
                certify_job(job)
            elif job.is_main:
                _rehearse(job)
    except SIGTERMException:
        # Lightning would exit with 0, which Slurm's `afterok` takes for success.
        print("Stopped by SIGTERM. Run the same command to resume.", file=sys.stderr)
        return 128 + signal.SIGTERM
    return 0


def _rehearse(job: Job) -> None:
    router = job.router(job.policy)
    figures = rehearse(
        router.route(router.tune(job.certification, [job.policy]), ["tuning"]), job.certification
    )
    write_json(job.run.root / "tuning.json", figures)
    if job.logger:
        job.logger.log_metrics({f"tuning/{name}": value for name, value in figures.items()})
    print(
        f"On the tuning role: {figures['answered_fraction']:.1%} answered at a mean cost of "
        f"{figures['mean_cost']:.3g}. This is no certificate; `routecert certify` issues one."
    )
