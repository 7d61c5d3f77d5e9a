"""From a bundle and a site's labelled cases to a new bundle."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from routecert.acquire.router import Fitted, Router
from routecert.cases import RoutedCases
from routecert.certify import Certificate, CertificationOptions, certify
from routecert.certify.rare_classes import about_routes
from routecert.certify.records import record
from routecert.certify.translation import certifier_of
from routecert.data.digests import row_digests
from routecert.data.live import LiveCases
from routecert.data.questions.asking import refuse_open
from routecert.data.questions.survey import Column
from routecert.data.thinning import Missing, assumptions
from routecert.deploy.bundle import Bundle
from routecert.deploy.export import calibration_conditions, check_probability, is_free, new_bundle, taken
from routecert.deploy.manifest import CERTIFICATE, SEEN, run_beside, tensor_file, write_manifest
from routecert.deploy.site import replanning
from routecert.deploy.site.local_data import LocalCases, LocalData
from routecert.deploy.site.questions import OF_RECERTIFY, about_site
from routecert.deploy.site.roles import (
    Hashes,
    Rows,
    as_if_ordered,
    assign_roles,
    check_enough,
    without_copies,
)
from routecert.deploy.site.tries import Ledger
from routecert.deploy.sketches import Batches, Seen, hash_cases
from routecert.errors import InputError
from routecert.protocols import RoleData
from routecert.ranges import BelowOne, check_ranges
from routecert.readers.names import merge_spellings
from routecert.run_folder import RunFolder
from routecert.splits import Population, Role, first_repeat
from routecert.store.files import hash_json, write_named_by_hash
from routecert.store.ownership import check_own_folder
from routecert.store.weights import weights_bytes
from routecert.task import Task

_NOT_INHERITED: dict[str, Any] = {
    # These chose the old policy, or describe the old calibration.
    "family": "none",
    "max_cost": None,
    "min_answered": None,
    "prevalence": {},
    "looks": 1,
    # These need roles of their own, which would leave the site fewer cases to test.
    "audit_cap": None,
    "bill_delta": None,
    # The model's confidence may mislead at a new site.
    "confidence_weight": 0,
    "target": "label",
}
_BILL_SHARE = 0.15
_FEWEST_TO_PLAN_ON = 50


@dataclass(frozen=True)
class SiteOptions:
    """What a site may change. `recertify` documents each."""

    certification: Mapping[str, Any] = field(default_factory=dict)
    costs: Mapping[str, float] = field(default_factory=dict)
    aims: Mapping[str, float] = field(default_factory=dict)
    replan: bool | None = None
    tuning_share: BelowOne | None = None
    identical_rows: Literal["one_unit", "separate"] | None = None
    own_ids: bool = False
    independent_rows: bool = False
    missing: Missing | None = None

    def __post_init__(self) -> None:
        check_ranges("", SiteOptions, vars(self))

    @property
    def plans_again(self) -> bool:
        new_caps = {"alpha", "class_alpha", "miss_cap", "decline_cap"} & set(self.certification)
        return bool(self.costs or self.aims or new_caps) if self.replan is None else self.replan


def recertify_cases(
    bundle: Bundle,
    blocks: Iterable[LiveCases],
    survey: Callable[[], list[Column]],
    out: Path,
    site: SiteOptions,
    done: Mapping[str, int],
) -> Certificate:
    """Write the new bundle `out`, whole or not at all, and return its certificate.

    `survey` gives the columns that nothing reads. `done` counts, as the blocks are read, the cases that were
    resampled or the like.
    """
    run = _free_run(bundle, out)
    options, notes = _options(bundle.certificate, site), list[str]()
    options.check_truth(bundle.task)
    certifier_of(options)
    cases = LocalCases.read(bundle.server, blocks, notes)
    notes += [f"{count:,} cases: {note}" for note, count in done.items()]
    cases, batches = _checked_new(bundle, cases, site)
    others = None if site.independent_rows else survey()
    refuse_open(about_site(cases, others, options, has_missing=bool(site.missing)), OF_RECERTIFY)
    hashes = hash_cases(bundle.task, cases.batches(np.arange(len(cases.label))))
    if bundle.task.truth:
        hashes = hashes ^ row_digests(cases.truth.astype(np.float32))
    routed, (_, policy, _) = route_locally(bundle, cases, hashes, options, site, notes)
    refuse_open(about_routes([routed], options), OF_RECERTIFY)
    seen = Seen.of(bundle.task, batches, () if cases.unit is None else cases.unit.tolist())
    provenance = {k: v for k, v in bundle.certificate.provenance.items() if k in ("models", "code", "seed")}
    provenance |= {"policy_options": replanning.policy_options(bundle, site.aims).to_json()}
    provenance |= {"recertified_from": bundle.id, "site_notes": notes}
    provenance["data_hash"] = hash_json(np.sort(hashes).tolist())
    ledger = Ledger(bundle.folder, bundle.id, out)
    run.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    ledger.copy_earlier(bundle.task, batches, run)
    stored = write_named_by_hash(run.routed, routed.save)
    certificate = record(run, certify([routed], options), [stored], provenance)
    ledger.add(certificate, seen)  # before anything is published, so that no failure can hide the try
    check_probability(certificate, "Recertify on fresh cases, and give `looks` for the tries that you plan")
    # Whoever made the old bundle has accepted what its models hold.
    with new_bundle(out, allow_training_rows=True) as folder:
        for name in (Path(name).name for name in bundle.manifest["files"] if name.endswith(tensor_file(""))):
            if not (site.plans_again and name == tensor_file("policy")):
                shutil.copyfile(bundle.folder / name, folder / name)
        if (bundle.folder / "pretrained").is_dir():
            shutil.copytree(bundle.folder / "pretrained", folder / "pretrained", symlinks=True)
        if policy.weights and site.plans_again:
            (folder / tensor_file("policy")).write_bytes(weights_bytes(policy.weights))
        (Seen.load(bundle.folder / SEEN) + seen).save(folder / SEEN)
        shutil.copyfile(run.certificate, folder / CERTIFICATE)
        kept = {name: bundle.manifest[name] for name in ("networks", "columns") if name in bundle.manifest}
        write_manifest(folder, kept | calibration_conditions(routed))
    return certificate


def _free_run(bundle: Bundle, out: Path) -> RunFolder:
    """The folder for the site's cases, once it is clear that nothing would be replaced."""
    if out.resolve().is_relative_to(bundle.folder.resolve()):
        raise InputError(
            f"{out} is the old bundle or lies in it, and that stays as it is. Choose another --out."
        )
    if not is_free(out):
        raise taken(out)
    check_own_folder(run := run_beside(out), of_table=True)
    return run


def route_locally(
    bundle: Bundle,
    cases: LocalCases,
    hashes: Hashes,
    options: CertificationOptions,
    site: SiteOptions,
    notes: list[str],
) -> tuple[RoutedCases, Fitted]:
    """Assign the roles, plan again on the tuning role if asked, and route every role."""
    task = _priced(bundle.task, site.costs)
    policy = replanning.policy_options(bundle, site.aims)
    policy.check(task)
    default_share = 0.3 if site.plans_again else 0.2
    shares: dict[Role, float] = {"tuning": default_share if site.tuning_share is None else site.tuning_share}
    shares |= {"evaluation": _BILL_SHARE} if options.bill_delta or options.decline_cap else {}
    usable, who = _population(bundle, cases, hashes, site, notes)
    roles = assign_roles(cases, hashes, usable, shares, options)
    if site.missing == "not_ordered":
        menu = getattr(bundle.policy, "menu", ()) if not site.plans_again else ()
        needed = int(np.bitwise_or.reduce(menu)) if menu else task.full_pattern
        roles = as_if_ordered(cases, roles, needed)
        notes.append(f"Only cases with {task.pattern_name(needed)} are used, at the site's mix of classes.")
    check_enough(cases, roles, options, max(1 - sum(shares.values()), 1e-3))
    if site.plans_again and len(roles.get("tuning", ())) < _FEWEST_TO_PLAN_ON:
        raise InputError(
            f"Planning again needs {_FEWEST_TO_PLAN_ON} tuning cases, and there are "
            f"{len(roles.get('tuning', ()))}. Supply more cases, raise tuning_share, or set replan to false."
        )
    router = Router(
        cast(RoleData, LocalData(cases, task, roles, who)), replanning.priced_models(bundle, task), policy
    )
    fitted = replanning.replanned(bundle, router, options) if site.plans_again else replanning.kept(bundle)
    (routed,) = router.route([fitted], list(roles))
    return routed, fitted


def _options(old: Certificate, site: SiteOptions) -> CertificationOptions:
    if (site.aims or site.costs) and not site.plans_again:
        raise InputError("New costs or aims need a new plan. Drop them, or do not set replan to false.")
    for name in set(site.certification) - set(vars(old.options)):
        raise InputError(f"{name} is no option of `recertify` or of the certification. Correct it.")
    scope = "simultaneous" if old.options.is_simultaneous else "pointwise"
    kept = {"scope": scope} | ({"target": old.options.target} if old.task and old.task.truth else {})
    return replace(old.options, **{**_NOT_INHERITED, **kept, **site.certification})


def _priced(task: Task, costs: Mapping[str, float]) -> Task:
    for index in task.members(task.pattern_of(costs)):
        if index in task.calls and task.calls[index].price:
            raise InputError(f"{task.names[index]!r} has a price for each call. Drop it from `costs`.")
    return replace(
        task, sources=tuple(replace(s, cost=float(costs.get(s.name, s.cost))) for s in task.sources)
    )


def _checked_new(bundle: Bundle, cases: LocalCases, site: SiteOptions) -> tuple[LocalCases, Batches]:
    """The cases with one spelling for each unit, and the batches of those that can be read."""
    before, ids = Seen.load(bundle.folder / SEEN), merge_spellings(cases.case_id.tolist(), "ids", "The cases")
    if repeat := first_repeat(ids):
        raise InputError(
            f"The case {ids[repeat[0]]!r} comes twice. Give each case one row, and name its unit."
        )
    readable = [~np.isinf(own).reshape(len(own), -1).all(axis=1) for own in cases.values.values()]
    if not len(rows := np.flatnonzero(np.all(readable, axis=0))):
        raise InputError("No case can be read in full. Correct the fault that the warning names.")
    batches = partial(cases.batches, rows)
    if share := before.share_of_cases(bundle.task, batches):
        raise InputError(
            f"About {share:.0%} of the cases were used to make {bundle.folder}, so they cannot test it. "
            "Give new cases only."
        )
    if cases.unit is None:
        return cases, batches
    if not all(cases.unit):
        raise InputError(
            f"The case {cases.case_id[(cases.unit == '').argmax()]} has no unit. Give each case one."
        )
    units = merge_spellings(cases.unit.tolist(), "units", "The cases")
    if not site.own_ids and (share := before.share_of_units(units)):
        raise InputError(
            f"About {share:.0%} of the units were used to make {bundle.folder}. Give new units only. If they "
            "merely share their names with those, say so with --own_ids."
        )
    return replace(cases, unit=np.array(units)), batches


def _population(
    bundle: Bundle, cases: LocalCases, hashes: Hashes, site: SiteOptions, notes: list[str]
) -> tuple[Rows, Population]:
    """The rows that get a role, and whom they stand for."""
    old, needed = bundle.certificate.population, bundle.task.mandatory_pattern
    unit = old.unit if cases.unit is not None and old.unit != "case" else "unit"
    description = "new cases drawn like the site's calibration cases"
    if cases.unit is not None:
        description = f"a random case of a new {unit} drawn like the site's calibration {unit}s"
    usable = np.flatnonzero((cases.masks[:, 2] & needed == needed) & (cases.label >= 0))
    if n_left := len(cases.label) - len(usable):
        notes.append(f"Left out {n_left:,} cases that cannot be read, or lack a mandatory source.")
        description += ", among those that can be read and have the mandatory sources"
    rows = without_copies(cases, hashes, usable, site.identical_rows)
    if len(rows) < len(usable):
        notes.append(f"{len(usable) - len(rows):,} cases repeat another, and count once.")
        description += ", counting identical rows once"
    starts = "cases start as the site's calibration cases do"
    return rows, Population(
        "new_units",
        description,
        "case" if cases.unit is None else unit,
        starts,
        old.simulated,
        assumptions=assumptions(site.missing, bundle.task),
    )
