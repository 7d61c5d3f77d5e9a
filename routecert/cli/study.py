"""`routecert study`: train the seeds that are missing, resplit each, aggregate and report."""

import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from routecert.cli.parsing import CommandParser
from routecert.cli.report import PAGE, add_wandb_options, publish, wandb_flags
from routecert.cli.resplits import add_resplit_options, print_study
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


def main(args: list[str]) -> int:
    # argparse takes `--option=two words` for a value, and would hand it to the option before.
    words = [w for arg in args for w in (arg.split("=", 1) if re.match(r"--[\w.]+=.* ", arg) else [arg])]
    given, fit_args = _parser().parse_known_args(words)
    check_draws(given.resplits, given.resplit_seed)
    if given.runs:
        return _given_runs(given, fit_args)
    numbers = list(dict.fromkeys(seed for part in given.seeds or [range(5)] for seed in part))
    seeds = _seeds(given, fit_args, len(numbers))
    named_certifiers(seeds.certification, given.certifiers)  # a misspelling must not wait for the training
    if given.pending:
        print(",".join(str(task) for task, seed in enumerate(numbers) if not seeds.is_finished(seed)))
        return 0
    if given.task is not None and not 0 <= given.task < len(numbers):
        raise InputError(f"--task is {given.task}. Give a position in --seeds, 0 to {len(numbers) - 1}.")
    for seed in () if given.aggregate else numbers if given.task is None else [numbers[given.task]]:
        print_line(f"Seed {seed}{' is finished' * seeds.is_finished(seed)}: {seeds.run(seed).root}", "bold")
        if run := seeds.fit(seed):
            print_certificate(run.certificate)
    if given.task is None:
        finished = {
            f"seed {seed}": seeds.run(seed).root if seeds.is_finished(seed) else None for seed in numbers
        }
        _aggregate(seeds.folder, finished, given)
    return 0


def _seeds(given: Namespace, fit_args: Sequence[str], n_seeds: int) -> "Seeds":
    from routecert.cli.configuration import Configuration  # these import Lightning
    from routecert.pipeline.seeds import Seeds

    for option, instead in (("--run_dir", "--study_dir"), ("--seed_everything", "--seeds")):
        if any(arg.partition("=")[0] == option for arg in fit_args):
            raise InputError(f"A study sets {option} for each seed. Give {instead}.")
    configuration = Configuration("fit", fit_args, folder=given.study_dir)
    for option, value in wandb_flags(given).items():
        configuration.config.wandb[option] = value
    if not configuration.config.certify:
        raise InputError("A study needs certificates. Drop `--certify false`.")
    return Seeds(given.study_dir, configuration.pipeline, n_seeds)


def _parser() -> CommandParser:
    parser = CommandParser("study")
    parser.epilog = "All other options, such as --config and --data.data_dir, go to `routecert fit`."
    parser.add_argument("--study_dir", type=Path, metavar="DIR", help="default: under runs/, named by config")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--seeds", nargs="+", type=_seed_range, metavar="SEED", help="as 0 1 2 or 0-4 (default)"
    )
    source.add_argument("--runs", nargs="+", type=Path, metavar="RUN", help="finished runs: train nothing")
    add_resplit_options(parser, certifiers=["all"])
    add_wandb_options(parser)
    step = parser.add_argument_group("one step, for a scheduler").add_mutually_exclusive_group()
    step.add_argument("--pending", action="store_true", help="print the tasks that are not finished, as 0,3")
    step.add_argument("--task", type=int, metavar="N", help="train the seed at this position in --seeds")
    step.add_argument("--aggregate", action="store_true", help="resplit and report what is finished")
    return parser


def _seed_range(text: str) -> list[int]:
    parts = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part) for part in text.split(",")]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    if not all(0 < len(seeds) <= 1000 for seeds in ranges):
        raise ArgumentTypeError(f"{text!r} is neither a seed nor a range such as 0-4, of at most 1000")
    return [seed for seeds in ranges for seed in seeds]


def _given_runs(given: Namespace, fit_args: Sequence[str]) -> int:
    if fit_args or given.task is not None:
        raise InputError(
            f"--runs trains nothing, so {[*fit_args, '--task'][0]} has no effect. Drop one of the two."
        )
    for folder in given.runs:
        if not folder.is_dir():
            raise InputError(f"--runs names {folder}, which is no folder. Check the path.")
    if not given.pending:
        name = hash_json([str(folder.resolve()) for folder in given.runs])[:8]
        finished = {str(run): run if RunFolder(run).certificate.exists() else None for run in given.runs}
        _aggregate(given.study_dir or Path("runs", f"study-{name}"), finished, given)
    return 0


def _aggregate(folder: Path, finished: Mapping[str, Path | None], given: Namespace) -> None:
    missing = [name for name, run in finished.items() if run is None]
    if len(missing) == len(finished):
        raise InputError(
            f"There is no result for {', '.join(missing)}. See their logs, and run the study again."
        )
    runs = [
        resplit_run(run, given.certifiers, n_resplits=given.resplits, seed=given.resplit_seed)
        for run in filter(None, finished.values())
    ]
    study = Study(runs, missing)
    write_json(folder / STUDY_FILE, study.to_json(folder))
    print_study(study)
    if missing:
        print_line(f"PARTIAL: there is no result for {', '.join(missing)}. Run it again to finish.", "yellow")
    publish(write_report([study], folder / PAGE), [study], folder, "summary", wandb_flags(given))
