"""`routecert certify`: route and certify from checkpoints."""

from lightning.pytorch.utilities import rank_zero_only

from routecert.cli.configuration import Configuration
from routecert.pipeline import Run
from routecert.report.terminal import print_certificate


def main(args: list[str]) -> int:
    print_result(Configuration("certify", args).pipeline().certify())
    return 0


@rank_zero_only
def print_result(run: Run) -> None:
    print_certificate(run.certificate)
    print(f"Certificate: {run.folder.certificate}")
