"""The stages of a run: which of them some policies need, whether they can work, and training them."""

from collections.abc import Iterator, Sequence

import lightning

from routecert.acquire.estimate import check_draws, check_routing
from routecert.acquire.options import PolicyOptions
from routecert.acquire.translation import needs_completions, policy_of
from routecert.errors import InputError
from routecert.pipeline.stages import CompletionStage, ReferenceStage, Stage
from routecert.pipeline.workspace import Workspace
from routecert.predictors.specialists.design import sources_to_embed
from routecert.splits import ROUTED_ROLES


class StageList:
    def __init__(self, reference: ReferenceStage, completion: CompletionStage) -> None:
        self.reference, self.completion = reference, completion

    def __iter__(self) -> Iterator[Stage]:
        return iter((self.reference, self.completion))

    def can_route(self, policy: PolicyOptions) -> bool:
        if self.reference.is_black_box:
            return not needs_completions(policy) and policy.name != "learned_greedy"
        return not needs_completions(policy) or self.completion.is_done or bool(self.completion.module)

    def needed_by(self, policies: Sequence[PolicyOptions], work: Workspace, target: str) -> list[Stage]:
        """In the order of training. A plan for a table's true labels needs neither model."""
        if self.need_completions(policies):
            return list(self)
        reference = self.reference
        is_read = (
            (target == "reference" and not work.data.task.truth)
            or reference.ready is not None
            or reference.has_own_encoders
            or not all(policy_of(policy).has_own_models for policy in policies)
            or sources_to_embed(work.data.task, work.data.splits)
        )
        return [reference] if is_read else []

    def unused_notes(self, policy: PolicyOptions, needed: Sequence[Stage]) -> list[str]:
        """A model that the user chose is not refused, as `compare` or another policy may read it later."""
        return [
            f"The {stage.name} model is not used, as the {policy.name} policy does not read it here. "
            "The look_ahead policy reads both models."
            for stage in self
            if stage.is_customised and stage not in needed
        ]

    def need_completions(self, policies: Sequence[PolicyOptions]) -> bool:
        """Refuse policies that the models cannot serve."""
        for policy in (policy for policy in policies if not self.can_route(policy)):
            if self.reference.is_black_box:
                raise InputError(
                    f"The {policy.name} policy, with {policy.confidence} confidence, needs more of a model "
                    "than its predictions. Use the planner, or stop_on_confidence with policy.confidence "
                    "direct."
                )
            cause = (
                f"{policy.name} needs completions" if policy.is_direct else "policy.confidence is completions"
            )
            raise InputError(
                f"There is no completion model, and {cause}. Give one, or set policy.confidence to direct "
                "with a policy that needs none, such as stop_on_confidence."
            )
        for policy in filter(needs_completions, policies):
            check_draws(policy)
        return any(map(needs_completions, policies))

    def find(self, work: Workspace, *, fitting: bool) -> None:
        """Take the run's finished models, and refuse a run of another config."""
        # Outside `fit`, the trainers and the sizes of a model that is replaced are moot.
        moot = [f"{stage.name}_trainer" for stage in self] + [stage.name for stage in self if stage.given]
        moot.append("reference.min_steps")
        for stage in self:
            if stage.given:  # a reused model keeps the settings that it was trained with
                work.settings.stored[stage.name] = stage.given.record["settings"][stage.name]
        changed = work.is_trained and work.settings.changes_since(work.run.config, [] if fitting else moot)
        if changed:
            raise InputError(
                f"{work.run.root} was trained with another config: {changed}. "
                "Restore those options, or run `fit` with a new --run_dir."
            )
        for stage in self:
            stage.find(work, external_checkpoints=not fitting)
        has_result = work.run.certificate.exists() or (work.run.root / "tuning.json").exists()
        was_fitted = has_result and work.run.config.exists()  # a user's own Trainer writes no config
        if not (fitting or was_fitted or self.reference.is_done):
            raise InputError(
                f"{work.run.root} holds no finished run. "
                "Check --run_dir, run `fit` to the end, or give --reference_ckpt."
            )

    def check(self, work: Workspace, policies: Sequence[PolicyOptions], needed: Sequence[Stage]) -> None:
        """Refuse models that do not suit the data, the policies or the machine."""
        task, splits = work.data.task, work.data.splits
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

    def train_missing(self, work: Workspace, needed: Sequence[Stage], *, fitting: bool) -> None:
        seed = work.settings.stored["seed_everything"]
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
