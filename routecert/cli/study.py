"""`routecert study`: train the seeds that are missing, resplit each, aggregate and report."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from routecert.cli.report import PAGE, WandbFlags, publish
from routecert.cli.resplits import print_study
from routecert.errors import InputError
from routecert.report.page import write_report
from routecert.report.terminal import print_certificate, print_line
from routecert.run_folder import RunFolder
from routecert.store.files import hash_json, write_json
from routecert.study import resplit_run
from routecert.study.certifiers import named_certifiers
from routecert.study.resplits import check_draws
from routecert.study.runs import STUDY_FILE, Study

if TYPE_CHECKING:
    from routecert.pipeline.seeds import Seeds


def study(
    *,
    study_dir: Path | None = None,
    seeds: list[str] | None = None,
    runs: list[Path] | None = None,
    resplits: int = 50,
    resplit_seed: int = 0,
    certifiers: Sequence[str] = ("all",),
    pending: bool = False,
    task: int | None = None,
    aggregate: bool = False,
    wandb: WandbFlags,
    passed_on: Sequence[str],
) -> None:
    """Train several seeds, resplit each and aggregate.

    All other options, such as --config and --data.data_dir, go to `routecert fit`.

    Args:
        study_dir: By default, a folder under runs/ that is named after the config.
        seeds: As 0 1 2, or as 0-4, which is the default.
        runs: Finished runs to use instead. Nothing is trained.
        resplits: The number of draws from each seed's routed cases.
        resplit_seed: Seeds them.
        certifiers: Certifiers to try besides the run's own, as for `routecert resplits`.
        pending: For a scheduler: only print the tasks that are not finished, as 0,3.
        task: For a scheduler: only train the seed at this position in --seeds.
        aggregate: For a scheduler: only resplit and report what is finished.
    """
    check_draws(resplits, resplit_seed)
    if pending + (task is not None) + aggregate > 1:
        raise InputError("--pending, --task and --aggregate are one step each. Give one.")
    if runs:
        _check_runs(runs, [*passed_on, *["--seeds"] * bool(seeds), *["--task"] * (task is not None)])
        name = hash_json([str(run.resolve()) for run in runs])[:8]
        folder = study_dir or Path("runs", f"study-{name}")
        finished = {str(run): run if RunFolder(run).certificate.exists() else None for run in runs}
    else:
        numbers = _seed_numbers(seeds or ["0-4"])
        seeded = _seeded_runs(study_dir, passed_on, wandb, len(numbers))
        named_certifiers(seeded.certification, certifiers)  # a misspelling must not wait for the training
        if pending:
            print(",".join(str(place) for place, seed in enumerate(numbers) if not seeded.is_finished(seed)))
        elif not aggregate:
            _train(seeded, numbers, task)
        folder = seeded.folder
        finished = {f"seed {n}": seeded.run(n).root if seeded.is_finished(n) else None for n in numbers}
    if pending or task is not None:
        return
    if not any(finished.values()):
        raise InputError(
            f"There is no result for {', '.join(finished)}. See their logs, and run the study again."
        )
    results = [
        resplit_run(run, certifiers, n_resplits=resplits, seed=resplit_seed)
        for run in filter(None, finished.values())
    ]
    _report(Study(results, [name for name, run in finished.items() if run is None]), folder, wandb)


def _seed_numbers(words: Sequence[str]) -> list[int]:
    numbers: list[int] = []
    for word in ",".join(words).split(","):
        ends = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        seeds = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(seeds) <= 1000:
            raise InputError(f"--seeds has {word!r}. Give a seed, or a range such as 0-4 of at most 1000.")
        numbers += seeds
    return list(dict.fromkeys(numbers))


def _seeded_runs(
    folder: Path | None, fit_args: Sequence[str], wandb: Mapping[str, str], n_seeds: int
) -> "Seeds":
    from routecert.cli.configuration import Configuration  # these import Lightning
    from routecert.pipeline.seeds import Seeds

    for option, instead in (("--run_dir", "--study_dir"), ("--seed_everything", "--seeds")):
        if any(arg.partition("=")[0] == option for arg in fit_args):
            raise InputError(f"A study sets {option} for each seed. Give {instead}.")
    configuration = Configuration("fit", fit_args, folder)
    for option, value in wandb.items():
        configuration.config.wandb[option] = value
    if not configuration.config.certify:
        raise InputError("A study needs certificates. Drop `--certify false`.")
    return Seeds(folder, configuration.pipeline, n_seeds)


def _train(seeds: "Seeds", numbers: Sequence[int], task: int | None) -> None:
    if task is not None and not 0 <= task < len(numbers):
        raise InputError(f"--task is {task}. Give a position in --seeds, 0 to {len(numbers) - 1}.")
    for seed in numbers if task is None else [numbers[task]]:
        print_line(f"Seed {seed}{' is finished' * seeds.is_finished(seed)}: {seeds.run(seed).root}", "bold")
        if run := seeds.fit(seed):
            print_certificate(run.certificate)


def _check_runs(runs: Sequence[Path], training_flags: Sequence[str]) -> None:
    if training_flags:
        raise InputError(f"--runs trains nothing, so {training_flags[0]} has no effect. Drop one of the two.")
    for folder in runs:
        if not folder.is_dir():
            raise InputError(f"--runs names {folder}, which is no folder. Check the path.")


def _report(study: Study, folder: Path, wandb: Mapping[str, str]) -> None:
    missing = ", ".join(study.missing)
    write_json(folder / STUDY_FILE, study.to_json(folder))
    print_study(study)
    if missing:
        print_line(f"PARTIAL: there is no result for {missing}. Run it again to finish.", "yellow")
    publish(write_report([study], folder / PAGE), [study], folder, "summary", wandb)
