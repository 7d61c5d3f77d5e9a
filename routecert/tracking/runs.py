"""W&B runs that show what is on disk, and can never take a result down with them."""

import os
import shlex
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import wandb
from lightning.pytorch.loggers import WandbLogger
from requests.utils import get_netrc_auth

from routecert.certify import Certificate
from routecert.report.terminal import pattern_rows
from routecert.run_folder import RunFolder
from routecert.store.files import write_text
from routecert.store.formats import Stored

CONNECT_SECONDS = 30


@dataclass(frozen=True)
class WandbOptions(Stored):
    """Weights & Biases. These options change no result.

    Attributes:
        mode: `auto` follows WANDB_MODE, and otherwise is online with a login and offline without.
        project: The project. If null, WANDB_PROJECT or `routecert`.
        entity: The team or user. If null, W&B's default.
        group: Joins runs. If null, the run folder keeps a name that later commands reuse.
        name: The run's name. If null, the run folder's name and the command.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None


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
    """Stops logging curves at the first failure, so that training goes on."""

    _working = True

    def log_table(self, *args: Any, **kwargs: Any) -> None:
        with forgiving("log a table"):
            super().log_table(*args, **kwargs)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._working:
            self._working = False
            with forgiving("log the curves"):
                super().log_metrics(metrics, step)
                self._working = True


def _modes(options: WandbOptions) -> list[Any]:
    """The modes to try, in turn."""
    mode = os.environ.get("WANDB_MODE", "auto") if options.mode == "auto" else options.mode
    if mode == "auto":
        server = os.environ.get("WANDB_BASE_URL") or wandb.Settings().base_url
        keys = (os.environ.get("WANDB_API_KEY"), os.environ.get("WANDB_IDENTITY_TOKEN_FILE"))
        mode = "online" if any(keys) or get_netrc_auth(server) else "offline"
    return {"disabled": [], "online": ["online", "offline"]}.get(mode, ["offline"])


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


@contextmanager
def tracked(
    folder: Path, options: WandbOptions, job: str, config: Mapping[str, Any]
) -> Iterator[wandb.Run | None]:
    """Yield a new W&B run whose files lie in `folder`, or None if W&B is off or cannot start.

    Each attempt is its own run in one group, since a reused id starts again at step 0 when offline.
    """
    folder, run = folder.resolve(), None
    # Staged artifacts must lie with the run, or they stay on the compute node.
    with _environment(WANDB_DATA_DIR=str(folder / "wandb" / "data")):
        for mode in _modes(options):
            with forgiving(f"start {mode}"):
                run = run or wandb.init(
                    dir=folder,
                    mode=mode,
                    project=options.project or os.environ.get("WANDB_PROJECT", "routecert"),
                    entity=options.entity,
                    group=_group(folder, options),
                    name=options.name or f"{folder.name}-{job}",
                    job_type=job,
                    config=dict(config),
                    reinit="create_new",
                    settings=wandb.Settings(init_timeout=CONNECT_SECONDS, silent=True, console="off"),
                )
        exit_code = 1
        try:
            yield run
            exit_code = 0
        finally:
            if run is not None:
                with forgiving("finish"):
                    where = f"wandb sync {shlex.quote(str(Path(run.dir).parent))}"
                    print(
                        f"W&B ran offline. To upload, `wandb login` and then: {where}"
                        if run.offline
                        else f"W&B: {run.url}"
                    )
                    run.finish(exit_code)


def log_certificate(run: wandb.Run, certificate: Certificate, folder: RunFolder) -> None:
    """Log the per-pattern table, the summary, and the certificate and models as artifacts."""
    with forgiving("log the certificate"):
        stored = certificate.to_json()
        header, rows = pattern_rows(certificate)
        run.log({"patterns": wandb.Table(columns=list(header), data=[list(row) for row in rows])})
        metrics = {k: v for k, v in stored["evaluation"].items() if isinstance(v, int | float)}
        metrics["n_certified"] = sum(entry["status"] == "certified" for entry in stored["patterns"])
        run.summary.update({f"certificate/{name}": value for name, value in metrics.items()})
        # Offline runs cannot `use_artifact`, so the hashes in names and metadata are the link.
        models = stored["provenance"].get("models", {})
        for stage, model in models.items():
            if "path" in model:
                artifact = wandb.Artifact(f"{stage}-{model['weights_hash'][:16]}", "model", metadata=model)
                artifact.add_file(str(folder.root / model["path"]))
                run.log_artifact(artifact)
        artifact = wandb.Artifact(
            "certificate", "certificate", metadata={"models": models, **stored["guarantee"]}
        )
        artifact.add_file(str(folder.certificate))
        run.log_artifact(artifact)
