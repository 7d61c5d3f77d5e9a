"""The training runs of a study: one config, and a run folder for each seed."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from filelock import FileLock

from routecert.cli import fit, settings
from routecert.cli.job import Job
from routecert.display import print_line
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.storage import hash_json, read_json, write_json, write_text

_DONE = "study-task.json"


class Seeds:
    """Reads the options of `fit` once, so that a mistake shows before any job is queued.

    The study folder keeps its config as a run folder does, and a later command inherits it likewise.
    """

    def __init__(self, folder: Path | None, fit_args: Sequence[str], seeds: Sequence[int]) -> None:
        for option, instead in (("--run_dir", "--study_dir"), ("--seed_everything", "--seeds")):
            if any(arg.partition("=")[0] == option for arg in fit_args):
                raise InputError(f"A study sets {option} for each seed. Give {instead}.")
        job = Job("fit", [*fit_args, *([f"--run_dir={folder}"] if folder else [])])
        if job.models and len(seeds) > 1:
            raise InputError(
                "A study retrains each seed, and a checkpoint is one model. Give one seed or none."
            )
        if not job.config.certify:
            raise InputError("A study needs certificates. Drop `--certify false`.")
        self.certification, self._fit_args = job.certification, list(fit_args)
        data = job.stored["data"]
        trained = settings.training_settings(job.stored | {"seed_everything": None})
        self._key = hash_json(
            [
                *(trained, settings.data_settings(job.stored, for_training=False)),
                *(data["init_args"].get("data_dir"), job.stored["policy"], job.stored["certification"]),
                [model.weights_hash for model in job.models.values()],
            ]
        )
        name = data["class_path"].rpartition(".")[2].lower()
        self.folder = folder or Path("runs", f"study-{name}-{self._key[:8]}")
        self._config = RunFolder(self.folder).config
        if job.cli.stored is not None and any(self.folder.glob("seed-*/checkpoints/*/*.ckpt")):
            before = settings.plain(job.cli, job.cli.stored) | {"seed_everything": None}
            if changed := list(settings.differences(settings.training_settings(before), trained)):
                raise InputError(
                    f"The study in {self.folder} has another config: {'; '.join(changed[:3])}. "
                    "Restore those options, or give a new --study_dir."
                )
        if any(self.folder.glob("checkpoints")):
            raise InputError(f"--study_dir {self.folder} is a run folder. Give it with --runs.")
        # Tasks that start together must arrive at the same name, so it cannot be a random one.
        place = self.folder.resolve()
        self._group = job.wandb.group or f"{place.name}-{hash_json(str(place))[:6]}"
        job.stored["wandb"]["group"] = self._group
        self._stored = yaml.safe_dump(job.stored, sort_keys=False, allow_unicode=True)

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.folder / f"seed-{seed}")

    def is_finished(self, seed: int) -> bool:
        """Whether the seed's newest certificate is the one that these options issued."""
        try:
            return self._stamp(seed).items() <= read_json(self.run(seed).root / _DONE).items()
        except InputError:
            return False

    def fit(self, seed: int) -> int:
        """Train, resume or skip one seed, and return the exit status."""
        root = self.run(seed).root
        write_text(self._config, self._stored)
        # A study that is submitted twice waits here for itself.
        with FileLock(self.folder / f".{root.name}.lock"):
            if self.is_finished(seed):
                print_line(f"Seed {seed} is finished: {root}")
                return 0
            print_line(f"Seed {seed}: {root}", "bold")
            own = [f"--run_dir={root}", f"--seed_everything={seed}", f"--wandb.group={self._group}"]
            status = fit.main([f"--config={self._config}", *self._fit_args, *own])
            if status == 0:
                write_json(root / _DONE, self._stamp(seed))
            return status

    def _stamp(self, seed: int) -> dict[str, str]:
        return {"options": self._key, "try_id": read_json(self.run(seed).certificate)["provenance"]["try_id"]}
