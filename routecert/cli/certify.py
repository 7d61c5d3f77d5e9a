"""`routecert certify`: route and certify from checkpoints."""

from lightning.pytorch.utilities import rank_zero_only

from routecert.certify import load_run
from routecert.cli.configuration import Configuration
from routecert.pipeline import Run
from routecert.report.summary import print_run


def main(args: list[str]) -> int:
    print_result(Configuration("certify", args).pipeline().certify())
    return 0


@rank_zero_only
def print_result(run: Run) -> None:
    certificate, family = load_run(run.folder)
    print_run(certificate, family[certificate.policy_index])
    print(f"Certificate: {run.folder.certificate}")
