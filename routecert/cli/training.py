"""`fit`, `certify`, `test` and `compare`, which read a run's config through a `LightningCLI`."""

from lightning.pytorch.utilities import rank_zero_only

from routecert.certify import load_run
from routecert.cli.configuration import Configuration
from routecert.costs import shown
from routecert.deploy.preview import Preview
from routecert.pipeline import Run
from routecert.report.summary import print_plan, print_run
from routecert.report.terminal import print_line, print_table
from routecert.store.files import read_json

_COMPARED = {
    "budget": "budget",
    "answered_fraction": "answered",
    "mean_cost": "cost",
    "selective_risk": "risk",
    "accuracy": "accuracy",
    "mean_sources": "sources",
    "resplit_answered_mean": "answered\nin resplits",
    "resplit_answered_std": "±",
    "tuning_answered_fraction": "forecast\nanswered",
}


def fit(configuration: Configuration) -> None:
    run = configuration.pipeline().fit(certify=configuration.config.certify)
    (_print_certificate if configuration.config.certify else _print_estimate)(run)


def certify(configuration: Configuration) -> None:
    _print_certificate(configuration.pipeline().certify())


def test(configuration: Configuration) -> None:
    metrics = configuration.pipeline().test()
    for name, value in metrics.items():
        print(f"{name:<{max(map(len, metrics))}}  {value:.4f}")
    if not metrics:
        print("This run trained no network, so there are no metrics. certificate.json has its evaluation.")


def compare(configuration: Configuration) -> None:
    pipeline = configuration.pipeline()
    config = configuration.config
    result = pipeline.compare(config.policies, config.budgets, certify=config.certify_each)
    shown = {name: title for name, title in _COMPARED.items() if name in result["rows"][0]}
    if not config.certify_each:
        shown.pop("tuning_answered_fraction")
    cells = [
        [row["policy"], *("-" if row[name] is None else f"{row[name]:.3f}" for name in shown)]
        for row in result["rows"]
    ]
    print_table(["policy", *shown.values()], cells)
    print_line(
        f"Each of these {len(cells)} settings was a try, which later certificates and bundles count."
        if config.certify_each
        else "These are forecasts from the tuning cases. No calibration case was read, so no try was spent."
    )
    if sizes := result["mean_residual_size"]:
        print_line(f"Needs a pair: {result['needs_a_pair']:.1%} of the tuning cases.")
        print_line(
            f"Mean |L| at the start: {', '.join(f'{size:.2f} at K = {k}' for k, size in sizes.items())}."
        )
    print_line(f"Table and plot: {pipeline.run.folder.root / 'compare'}")


@rank_zero_only
def _print_certificate(run: Run) -> None:
    certificate, family = load_run(run.folder)
    print_run(certificate, family[certificate.policy_index])
    print(f"Certificate: {run.folder.certificate}")


@rank_zero_only
def _print_estimate(run: Run) -> None:
    print_plan(Preview.load(run.folder).policy)
    metrics = read_json(run.folder.root / "tuning.json")
    print(
        f"On the tuning role: {metrics['answered_fraction']:.1%} answered at a mean cost of "
        f"{shown(metrics['mean_cost'])}. This is no certificate; `routecert certify` issues one."
    )
