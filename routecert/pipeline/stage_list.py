"""The stages of a run: which of them some policies need, whether they can work, and training them."""

from collections.abc import Iterator, Sequence

import lightning

from routecert.acquire.estimate import check_draws, check_routing
from routecert.acquire.options import PolicyOptions
from routecert.acquire.translation import needs_completions, policy_of
from routecert.errors import InputError
from routecert.pipeline.stages import CompletionStage, ReferenceStage, Stage
from routecert.pipeline.workspace import Workspace
from routecert.splits import ROUTED_ROLES


class StageList:
    def __init__(self, reference: ReferenceStage, completion: CompletionStage) -> None:
        self.reference, self.completion = reference, completion

    def __iter__(self) -> Iterator[Stage]:
        return iter((self.reference, self.completion))

    def can_route(self, policy: PolicyOptions) -> bool:
        return not needs_completions(policy) or self.completion.is_done or bool(self.completion.module)

    def needed_by(self, policies: Sequence[PolicyOptions]) -> list[Stage]:
        """In the order of training."""
        for policy in (policy for policy in policies if not self.can_route(policy)):
            cause = (
                f"{policy.name} needs completions" if policy.is_direct else "policy.confidence is completions"
            )
            raise InputError(
                f"There is no completion model, and {cause}. Give one, or set policy.confidence to direct "
                "with a policy that needs none, such as stop_on_confidence."
            )
        for policy in filter(needs_completions, policies):
            check_draws(policy)
        completes = any(map(needs_completions, policies))
        return list(self) if completes else [self.reference]

    def find(self, work: Workspace, *, fitting: bool) -> None:
        """Take the run's finished models, and refuse a run of another config."""
        # Outside `fit`, the trainers and the sizes of a model that is replaced are moot.
        moot = [f"{stage.name}_trainer" for stage in self] + [stage.name for stage in self if stage.given]
        moot.append("reference.min_steps")  # so that `certify --config auto` suits any run
        for stage in self:
            if stage.given:  # a reused model keeps the settings that it was trained with
                work.settings.stored[stage.name] = stage.given.record["settings"][stage.name]
        if work.has_checkpoints and (
            changed := work.settings.changes_since(work.run.config, [] if fitting else moot)
        ):
            raise InputError(
                f"{work.run.root} was trained with another config: {changed}. "
                "Restore those options, or run `fit` with a new --run_dir."
            )
        for stage in self:
            stage.find(work, visitors=not fitting)
        if not fitting and not self.reference.is_done:
            raise InputError(
                f"{work.run.root} has no finished reference model. "
                "Check --run_dir, run `fit` to the end, or give --reference_ckpt."
            )

    def check(self, work: Workspace, policies: Sequence[PolicyOptions]) -> None:
        """Refuse models that do not suit the data, the policies or the machine."""
        task, splits, needed = work.data.task, work.data.splits, self.needed_by(policies)
        for model in filter(None, (stage.finished for stage in self)):
            model.check_data(task, splits)
        dropout = (work.settings.stored["reference"] or {}).get("source_dropout")
        if dropout == 0 and any(p.is_direct and not policy_of(p).has_own_models for p in policies):
            raise InputError(
                "policy.confidence is direct, but the reference model never learns to do without a source. "
                "Set policy.confidence to completions, or train with reference.source_dropout above 0."
            )
        weights = [weight for stage in needed for weight in stage.check(work)]
        n_cases = sum(len(splits.case_ids.get(role, ())) for role in ROUTED_ROLES)
        for policy in policies if weights and self.completion in needed else ():
            check_routing(policy, len(task.sources), n_cases, weights, work.device)

    def train_missing(self, work: Workspace, policies: Sequence[PolicyOptions], *, fitting: bool) -> None:
        needed, seed = self.needed_by(policies), work.settings.stored["seed_everything"]
        for stage in self:
            if stage.finished:
                path = stage.keep(work)
                if fitting:
                    work.say(f"The {stage.name} model is finished: {path}")
            elif stage in needed and not stage.is_done:
                # Each stage seeds itself, to train alike whether or not the one before was reused.
                lightning.seed_everything(seed, verbose=False)
                stage.train(work)
        if fitting:  # likewise for a user's policy that learns by chance
            lightning.seed_everything(seed, verbose=False)
