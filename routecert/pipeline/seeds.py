"""The training runs of a study: one config, and a run folder for each seed."""

from collections.abc import Callable
from pathlib import Path

from routecert.errors import InputError
from routecert.pipeline.pipeline import Pipeline
from routecert.pipeline.run import Run
from routecert.run_folder import RunFolder
from routecert.store.files import hash_json, locked, read_json, write_json
from routecert.tracking.runs import WandbOptions

_DONE = "study-task.json"
_TRAINED = ("checkpoints/*/*.ckpt", "certificate.json")  # a planned run may have no checkpoint


class Seeds:
    """Makes one pipeline at once, so that a mistake shows before any job is queued.

    The study folder keeps its config as a run folder does.
    `make_pipeline` takes `run_dir`, `seed` and `wandb`.
    """

    def __init__(self, folder: Path | None, make_pipeline: Callable[..., Pipeline], n_seeds: int) -> None:
        pipeline = make_pipeline(run_dir=folder)
        if pipeline.reused and n_seeds > 1:
            raise InputError(
                "A study retrains each seed, and a checkpoint is one model. Give one seed or none."
            )
        self.certification, self._settings = pipeline.certification, pipeline.settings
        self._make_pipeline = make_pipeline
        stored, data = self._settings.stored, self._settings.data(for_training=False)
        trained = self._settings.training() | {"seed_everything": None}
        place = stored["data"]["init_args"].get("data_dir")
        self._key = hash_json(
            [trained, data, place, stored["policy"], stored["certification"], pipeline.reused]
        )
        self.folder = folder or Path("runs", f"study-{type(pipeline.data).__name__.lower()}-{self._key[:8]}")
        self._config = RunFolder(self.folder).config
        has_trained = any(any(self.folder.glob(f"seed-*/{made}")) for made in _TRAINED)
        if has_trained and (changed := self._settings.changes_since(self._config, {"seed_everything"})):
            raise InputError(
                f"The study in {self.folder} has another config: {changed}. "
                "Restore those options, or give a new --study_dir."
            )
        if any(any(self.folder.glob(made)) for made in _TRAINED):
            raise InputError(f"--study_dir {self.folder} is a run folder. Give it with --runs.")
        # Tasks that start together must arrive at the same name, so it cannot be a random one.
        place = self.folder.resolve()
        stored["wandb"]["group"] = stored["wandb"]["group"] or f"{place.name}-{hash_json(str(place))[:6]}"

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.folder / f"seed-{seed}")

    def is_finished(self, seed: int) -> bool:
        """Whether the seed's newest certificate is the one that these options issued."""
        try:
            return self._stamp(seed).items() <= read_json(self.run(seed).root / _DONE).items()
        except InputError:
            return False

    def fit(self, seed: int) -> Run | None:
        """Train or resume one seed, or return None if it is finished."""
        root, wandb = self.run(seed).root, WandbOptions(**self._settings.stored["wandb"])
        self._settings.write(self._config)
        # A study that is submitted twice waits here for itself.
        with locked(self.folder / f".{root.name}.lock"):
            if self.is_finished(seed):
                return None
            pipeline: Pipeline = self._make_pipeline(run_dir=root, seed=seed, wandb=wandb)
            # A job may reach its time limit while W&B uploads.
            pipeline._work.on_result = lambda: write_json(root / _DONE, self._stamp(seed))
            return pipeline.fit()

    def _stamp(self, seed: int) -> dict[str, str]:
        return {"options": self._key, "try_id": read_json(self.run(seed).certificate)["provenance"]["try_id"]}
