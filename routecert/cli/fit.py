"""`routecert fit`: train what is missing, then certify."""

from lightning.pytorch.utilities import rank_zero_only

from routecert.cli.certify import print_result
from routecert.cli.configuration import Configuration
from routecert.pipeline import Run
from routecert.store.files import read_json


def main(args: list[str]) -> int:
    configuration = Configuration("fit", args)
    run = configuration.pipeline().fit(certify=configuration.config.certify)
    (print_result if configuration.config.certify else _print_rehearsal)(run)
    return 0


@rank_zero_only
def _print_rehearsal(run: Run) -> None:
    metrics = read_json(run.folder.root / "tuning.json")
    print(
        f"On the tuning role: {metrics['answered_fraction']:.1%} answered at a mean cost of "
        f"{metrics['mean_cost']:.3g}. This is no certificate; `routecert certify` issues one."
    )
