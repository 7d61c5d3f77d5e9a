"""Logging to W&B. A failure of W&B is reported and never stops a run."""

import os
import shlex
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch.loggers import WandbLogger

from routecert.certify import Certificate, load_run
from routecert.certify.display import CLASS_HEADER, class_rows
from routecert.report.summary import true_label_error
from routecert.report.terminal import pattern_rows
from routecert.run_folder import STAGES, RunFolder
from routecert.store.files import write_text
from routecert.tracking.options import WandbOptions as WandbOptions

if TYPE_CHECKING:  # wandb takes most of a second to import, so a run with W&B off never does
    import wandb

CONNECT_SECONDS = 30
FINISH_SECONDS = 120
LOGGED_IN = "logged-in.txt"  # in an offline run: the folder under which W&B will look for its artifacts


@contextmanager
def forgiving(what: str) -> Iterator[None]:
    """Report a W&B failure, and carry on."""
    try:
        yield
    except Exception as error:
        print(
            f"W&B could not {what} ({type(error).__name__}: {error}). The results on disk are whole.",
            file=sys.stderr,
        )


class ForgivingLogger(WandbLogger):
    """Gives each model's curves their own axis. It stops at the first failure, so that training goes on."""

    _working = True

    def log_table(self, *args: Any, **kwargs: Any) -> None:
        with forgiving("log a table"):
            super().log_table(*args, **kwargs)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._working:
            self._working = False
            with forgiving("log the curves"):
                self.experiment.log(_with_own_axis(metrics, step))
                self._working = True

    def summarise(self, metrics: Mapping[str, float]) -> None:
        with forgiving("log the summary"):
            self.experiment.summary.update(dict(metrics))


def _with_own_axis(metrics: Mapping[str, float], step: int | None) -> dict[str, float]:
    """Both models count their steps and epochs from 0, so a shared axis would run backwards."""
    stage = next((stage for stage in STAGES for name in metrics if name.startswith(f"{stage}/")), None)
    if stage is None or step is None:
        return dict(metrics)
    own = {f"{stage}/epoch" if name == "epoch" else name: value for name, value in metrics.items()}
    return own | {f"{stage}/step": step}


def _modes(options: WandbOptions) -> list[Any]:
    """The modes to try, in turn. Where wandb would ask for a login, the run is offline."""
    if options.mode == "disabled" or (options.mode, os.environ.get("WANDB_MODE")) == ("auto", "disabled"):
        return []
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib import wbauth

    with forgiving("read its settings and login"):
        settings = wandb_setup.singleton().settings  # from its settings files and the environment
        mode = settings.mode if options.mode == "auto" else options.mode
        if mode == "disabled":
            return []
        is_online = mode not in ("offline", "dryrun")
        if is_online and wbauth.authenticate_session(
            host=settings.base_url, source="routecert", prompt=False
        ):
            return [mode, "offline"]
    return ["offline"]


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _group(folder: Path, options: WandbOptions) -> str:
    kept = folder / "wandb" / "group.txt"
    if options.group or not kept.exists():
        write_text(kept, options.group or f"{folder.name}-{uuid.uuid4().hex[:6]}")
    return kept.read_text(encoding="utf-8")


def _start(
    folder: Path, options: WandbOptions, mode: Any, job: str, config: Mapping[str, Any]
) -> "wandb.Run":
    import wandb
    from wandb.sdk import wandb_setup

    own = wandb_setup.singleton().settings
    run = wandb.init(
        dir=folder,
        mode=mode,
        project=options.project or own.project or "routecert",
        entity=options.entity,
        group=_group(folder, options),
        name=options.name or f"{folder.name}-{job}",
        job_type=job,
        config=dict(config),
        reinit="create_new",
        settings=wandb.Settings(
            init_timeout=CONNECT_SECONDS,
            finish_timeout=own.finish_timeout or FINISH_SECONDS,
            finish_timeout_raises=True,
            silent=True,
            console="off",
        ),
    )
    if run.offline:
        write_text(Path(run.dir).parent / LOGGED_IN, str(folder))
    for stage in STAGES:
        run.define_metric(f"{stage}/step", hidden=True)
        run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
    return run


@contextmanager
def tracked(
    folder: Path,
    options: WandbOptions,
    job: str,
    config: Mapping[str, Any],
    say: Callable[[str], None] = print,
) -> Iterator["wandb.Run | None"]:
    """Yield a new W&B run whose files lie in `folder`, or None if W&B is off or cannot start.

    Each attempt is its own run in one group, since a reused id starts again at step 0 when offline.
    """
    folder, run = folder.resolve(), None
    # Staged artifacts must lie with the run, or they stay on the compute node.
    with _environment(WANDB_DATA_DIR=str(folder / "wandb" / "data")):
        for mode in _modes(options):
            with forgiving(f"start {mode}"):
                run = run or _start(folder, options, mode, job, config)
        exit_code = 1
        try:
            yield run
            exit_code = 0
        finally:
            if run is not None:
                with forgiving("finish; `wandb sync` uploads the rest"):
                    where = f"wandb sync {shlex.quote(str(Path(run.dir).parent))}"
                    say(
                        f"W&B ran offline. To upload, `wandb login` and then: {where}"
                        if run.offline
                        else f"W&B: {run.url}"
                    )
                    run.finish(exit_code)


def log_certificate(
    run: "wandb.Run", certificate: Certificate, folder: RunFolder, checkpoints: bool = False
) -> None:
    """Log the per-pattern table, the summary, the figures, the certificate, and on request the models."""
    import wandb

    with forgiving("log the certificate"):
        stored = certificate.to_json()
        header, rows = pattern_rows(certificate)
        run.log({"patterns": wandb.Table(columns=list(header), data=[list(row) for row in rows])})
        run.log({"true_classes": wandb.Table(columns=list(CLASS_HEADER), data=class_rows(certificate))})
        metrics: dict[str, Any] = {
            k: v for k, v in stored["evaluation"].items() if isinstance(v, int | float)
        }
        metrics["n_certified"] = sum(entry["status"] == "certified" for entry in stored["patterns"])
        metrics["statement"] = certificate.statement
        metrics |= {f"bill/{name}": value for name, value in (stored.get("bill") or {}).items()}
        run.summary.update({f"certificate/{name}": value for name, value in metrics.items()})
        run.notes = run.notes or certificate.statement
        # Offline runs cannot `use_artifact`, so the hashes in names and metadata are the link.
        models = stored["provenance"].get("models", {})
        for stage, model in models.items():
            if checkpoints and "path" in model:
                artifact = wandb.Artifact(f"{stage}-{model['weights_hash'][:16]}", "model", metadata=model)
                artifact.add_file(str(folder.root / model["path"]))
                run.log_artifact(artifact)
        artifact = wandb.Artifact(
            "certificate", "certificate", metadata={"models": models, **stored["guarantee"]}
        )
        artifact.add_file(str(folder.certificate))
        run.log_artifact(artifact)
    with forgiving("log the figures"):
        from routecert.tracking.figures import certificate_images  # this imports matplotlib

        cases = load_run(folder)[1][certificate.policy_index]
        run.summary["certificate/true_label_error"] = true_label_error(certificate, cases)
        run.log(certificate_images(certificate, cases))
