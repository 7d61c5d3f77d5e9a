"""The models of a run. Each is a module to train, a finished checkpoint, or a model that is ready."""

import shutil
from abc import ABC, abstractmethod
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from routecert import run_folder
from routecert.acquire.estimate import check_noise, check_weights
from routecert.errors import InputError
from routecert.models import CompletionModule, DiffusionModule, ReferenceModule, VAEModule
from routecert.models.completion import embedding_loader
from routecert.models.stage import StageModule
from routecert.networks.completion import CompletionNetwork
from routecert.networks.embedding import embed
from routecert.networks.precision import ready_to_route
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.weights import build_completion, build_reference, describe_network
from routecert.parts import is_ours, make_module, require
from routecert.pipeline.dry_runs import try_completion, try_encoders
from routecert.pipeline.identity import weights_hash
from routecert.pipeline.training import finish, train
from routecert.pipeline.workspace import Workspace
from routecert.predictors.black_box import only_predicts
from routecert.store.checkpoints import FinishedModel
from routecert.store.files import atomic_path

COMPLETION_MODULES: dict[str, type[CompletionModule]] = {
    "VAEModule": VAEModule,
    "DiffusionModule": DiffusionModule,
}


class Stage(ABC):
    """One of a run's models, and how it is trained or loaded.

    Attributes:
        module: What trains it.
        ready: A user's model, which is used as it is.
        finished: Its checkpoint: the one that was given, the run's own, or none yet.
    """

    name: ClassVar[run_folder.Stage]
    protocol: ClassVar[tuple[str, ...]]
    default_module: ClassVar[type[StageModule]]

    def __init__(self, module: Any, ready: Any, checkpoint: str | Path | None) -> None:
        self.module, self.ready = module, ready
        self.given = self.finished = FinishedModel.load(Path(checkpoint), self.name) if checkpoint else None
        if ready is not None:
            require(f"the {self.name} model", ready, () if self.is_black_box else self.protocol)
            if checkpoint:
                raise InputError(f"{self.name}_ckpt and a ready {self.name} model are both given. Drop one.")

    @property
    def is_black_box(self) -> bool:
        return self.name == "reference" and only_predicts(self.ready)

    @property
    def is_done(self) -> bool:
        return self.ready is not None or self.finished is not None

    @property
    def is_customised(self) -> bool:
        """Whether the user gave a ready model, or a module that differs from the default one."""
        if self.module is None:
            return self.ready is not None
        default = self.default_module()
        return type(self.module) is not type(default) or self.module.hparams != default.hparams

    @property
    def weights_hash(self) -> str | None:
        return self.finished.weights_hash if self.finished else weights_hash(self.ready)

    def find(self, work: Workspace, *, external_checkpoints: bool) -> None:
        """Take the run's own model. With `external_checkpoints`, a given checkpoint may stand in for it."""
        own, self.finished = work.run.model(self.name), self.given
        if own.exists() and self.ready is None and not (self.given and external_checkpoints):
            self.finished = FinishedModel.load(own, self.name)
            if self.given and self.given.identity != self.finished.identity:
                raise InputError(
                    f"{work.run.root} has another {self.name} model than {self.given.path}. "
                    "Use a new --run_dir."
                )

    def keep(self, work: Workspace) -> Path:
        """Copy the finished model in, and say where. An external checkpoint never overwrites model.ckpt."""
        assert self.finished is not None
        path, identity = work.run.model(self.name), self.finished.identity
        is_taken = self.finished.path != path and path.exists()
        if is_taken and FinishedModel.load(path, self.name).identity != identity:
            path = path.with_name(f"model-{identity[:16]}.ckpt")
        if work.is_main and not path.exists():
            with atomic_path(path) as partial:
                shutil.copyfile(self.finished.path, partial)
        return path

    @abstractmethod
    def model(self, work: Workspace) -> Any:
        """The model to route with."""

    @abstractmethod
    def check(self, work: Workspace) -> list[Tensor]:
        """Refuse what could not be trained or stored, and return the weights that one draw passes through."""

    @abstractmethod
    def train(self, work: Workspace) -> None: ...

    @abstractmethod
    def to_test(self, work: Workspace) -> tuple[LightningModule, DataLoader[Any]]:
        """The module around the finished model, and the evaluation cases as it reads them."""


class ReferenceStage(Stage):
    name = "reference"
    protocol = ("encode", "fuse")
    default_module = ReferenceModule

    def __init__(self, given: object, checkpoint: str | Path | None) -> None:
        trains = given is None or type(given) is ReferenceModule
        module, ready = (given or ReferenceModule(), None) if trains else (None, given)
        super().__init__(module, ready, checkpoint)

    @property
    def has_own_encoders(self) -> bool:
        if self.finished:
            return bool(self.finished.record["network"].get("encoders"))
        return bool(self.module.encoders)

    def model(self, work: Workspace) -> Any:
        return self.finished.reference(work.data.task) if self.finished else self.ready

    def embedding_size(self, work: Workspace) -> int:
        if self.finished:
            return int(self.finished.record["network"]["shape"]["embedding_size"])
        if self.ready is None:
            return int(work.settings.stored["reference"]["embedding_size"])
        if self.is_black_box:
            return 0
        with ready_to_route({self.name: self.ready}, work.device):
            batch = next(iter(work.data.loader("tuning")))
            return embed(self.ready, work.data.task, [batch], work.device).embeddings.shape[2]

    def check(self, work: Workspace) -> list[Tensor]:
        if self.is_done:
            return [self.model(work).hidden.weight] if self.finished else []
        task, shape = work.data.task, self.module.shape
        with nullcontext() if self.module.encoders else torch.device("meta"):
            network = ReferenceNetwork(task, shape, self.module.encoders)
        check_weights(self.name, network, work.device)
        if self.module.encoders:
            network = build_reference(task, describe_network(network), network.state_dict())
            try_encoders(network, next(iter(work.data.loader("reference"))))
        return [network.hidden.weight]

    def train(self, work: Workspace) -> None:
        module, data = self.module, work.data
        extra_targets = next(iter(data.loader("reference"))).get("extra_targets")
        module.build(data.task, 0 if extra_targets is None else extra_targets.shape[1])
        module.fit_normalisation(work.batches("reference", "Measuring"))
        loaders = data.loader("reference", shuffle=True), data.loader("tuning")
        trainer = train(work, self.name, module, *loaders)
        module.fit_temperature(work.embed(module.network, "tuning"))
        self.finished = finish(work, self.name, module, trainer)

    def to_test(self, work: Workspace) -> tuple[LightningModule, DataLoader[Any]]:
        self.module.build(work.data.task)
        self.module.network = self.model(work)
        return self.module, work.data.loader("evaluation")


class CompletionStage(Stage):
    name = "completion"
    protocol = ("noise_size", "complete")
    default_module = VAEModule

    def __init__(self, given: object, checkpoint: str | Path | None, reference: ReferenceStage) -> None:
        trains = isinstance(given, str | dict | CompletionModule)
        module = make_module(self.name, given, CompletionModule, COMPLETION_MODULES) if trains else None
        # A run that needed no completions has none to lend. This one then trains its own, if it needs one.
        if checkpoint and not Path(checkpoint).exists() and reference.given:
            lender = run_folder.RunFolder(reference.given.path.absolute().parent.parent.parent)
            is_lenders = Path(checkpoint).absolute() == lender.model(self.name)
            if is_lenders and not lender.checkpoints(self.name).exists():
                print(f"{lender.root} has no completion model, so --completion_ckpt is not used.")
                checkpoint = None
        super().__init__(module, None if trains else given, checkpoint)
        self.reference = reference

    def find(self, work: Workspace, *, external_checkpoints: bool) -> None:
        super().find(work, external_checkpoints=external_checkpoints)
        if self.finished and not self.reference.is_done:
            raise InputError("A completion model belongs to one reference model. Give --reference_ckpt too.")
        if self.finished and self.finished.record["reference_hash"] != self.reference.weights_hash:
            raise InputError(
                f"The completion model {self.finished.path} learnt from another reference model. "
                "Give both checkpoints from one run, or train a new completion model."
            )

    def model(self, work: Workspace) -> Any:
        return self.finished.completion() if self.finished else self.ready

    def check(self, work: Workspace) -> list[Tensor]:
        if self.is_done:
            return self.model(work).draw_weights() if self.finished else []
        sizes = len(work.data.task.sources), self.reference.embedding_size(work)
        ours = is_ours(type(self.module))
        with torch.device("meta") if ours else nullcontext():
            network: CompletionNetwork = make_module(
                "make_network", self.module.make_network(*sizes), CompletionNetwork, {}
            )
        check_weights(self.name, network, work.device)
        check_noise(network.noise_size)
        if not ours:
            try_completion(build_completion(describe_network(network), network.state_dict()))
        return network.draw_weights()

    def train(self, work: Workspace) -> None:
        module, reference = self.module, self.reference.model(work)
        cases, tuning = work.embed(reference, "completion"), work.embed(reference, "tuning")
        module.build(work.data.task, cases.embeddings.shape[2])
        module.fit_normalisation(cases)
        loaders = embedding_loader(cases, train=True), embedding_loader(tuning, train=False)
        trainer = train(work, self.name, module, *loaders)
        self.finished = finish(work, self.name, module, trainer, reference_hash=self.reference.weights_hash)

    def to_test(self, work: Workspace) -> tuple[LightningModule, DataLoader[Any]]:
        cases = work.embed(self.reference.model(work), "evaluation")
        self.module.build(work.data.task, cases.embeddings.shape[2])
        self.module.network = self.model(work)
        return self.module, embedding_loader(cases, train=False)
