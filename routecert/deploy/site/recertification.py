"""From a bundle and a site's labelled cases to a new bundle."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from routecert.acquire.router import Fitted, Router
from routecert.cases import RoutedCases
from routecert.certify import Certificate, CertificationOptions, certify
from routecert.certify.records import record
from routecert.data.live import LiveCases
from routecert.deploy.bundle import Bundle
from routecert.deploy.export import calibration_conditions, new_bundle
from routecert.deploy.fingerprints import Hashes, Seen, hash_cases, hash_names
from routecert.deploy.manifest import SEEN, TENSOR_FILES, write_manifest
from routecert.deploy.site import replanning
from routecert.deploy.site.local_data import LocalCases, LocalData
from routecert.deploy.site.roles import Rows, assign_roles, check_enough, without_copies
from routecert.deploy.site.tries import Ledger
from routecert.errors import InputError
from routecert.protocols import RoleData
from routecert.ranges import BelowOne, check_ranges
from routecert.readers.names import merge_spellings
from routecert.run_folder import RunFolder
from routecert.splits import Population, Role, first_repeat
from routecert.store.files import hash_json, write_named_by_hash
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

    def __post_init__(self) -> None:
        check_ranges("", SiteOptions, vars(self))

    @property
    def plans_again(self) -> bool:
        new_caps = {"alpha", "class_alpha", "miss_cap"} & set(self.certification)
        return bool(self.costs or self.aims or new_caps) if self.replan is None else self.replan


def recertify_cases(
    bundle: Bundle, blocks: Iterable[LiveCases], out: Path, site: SiteOptions, done: Mapping[str, int]
) -> Certificate:
    """Write the new bundle `out`, whole or not at all, and return its certificate.

    `done` counts, as the blocks are read, the cases that were resampled or the like.
    """
    if out.resolve().is_relative_to(bundle.folder.resolve()):
        raise InputError(
            f"{out} is the old bundle or lies in it, and that stays as it is. Choose another --out."
        )
    options, notes = _options(bundle.certificate, site), list[str]()
    cases = LocalCases.read(bundle.server, blocks, notes)
    notes += [f"{count:,} cases: {note}" for note, count in done.items()]
    hashes = hash_cases(bundle.task, cases.batches(np.arange(len(cases.label))))
    cases, seen = _checked_new(bundle, cases, hashes, site)
    routed, (_, policy, _) = route_locally(bundle, cases, hashes, options, site, notes)
    ledger = Ledger(bundle.folder, bundle.id, out)
    with new_bundle(out) as folder:
        run = RunFolder(folder)
        for part in ("reference", "completion", "noise", *["policy"] * (not site.plans_again)):
            if (name := TENSOR_FILES[part]) in bundle.manifest["files"]:
                shutil.copyfile(bundle.folder / name, folder / name)
        if policy.weights and site.plans_again:
            (folder / TENSOR_FILES["policy"]).write_bytes(weights_bytes(policy.weights))
        (Seen.load(bundle.folder / SEEN) + seen).save(folder / SEEN)
        inherited = {
            k: v for k, v in bundle.certificate.provenance.items() if k in ("models", "code", "seed")
        }
        aimed = replanning.policy_options(bundle, site.aims).to_json()
        provenance = inherited | {"policy_options": aimed, "recertified_from": bundle.id, "site_notes": notes}
        provenance["data_hash"] = hash_json(seen.cases.tolist())
        ledger.copy_earlier(seen, run)
        stored = write_named_by_hash(run.routed, routed.save)
        certificate = record(run, certify([routed], options), [stored], provenance)
        kept = {name: bundle.manifest[name] for name in ("networks", "columns") if name in bundle.manifest}
        write_manifest(folder, kept | calibration_conditions(routed, with_gaps=True))
    ledger.add(certificate, seen)
    return certificate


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
    options.check_classes(task.classes)
    default_share = 0.3 if site.plans_again else 0.2
    shares: dict[Role, float] = {"tuning": default_share if site.tuning_share is None else site.tuning_share}
    shares |= {"evaluation": _BILL_SHARE} if options.bill_delta else {}
    usable, who = _population(bundle, cases, hashes, site, notes)
    roles = assign_roles(cases, hashes, usable, shares, options)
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
    return replace(old.options, **{**_NOT_INHERITED, "scope": scope, **site.certification})


def _priced(task: Task, costs: Mapping[str, float]) -> Task:
    task.pattern_of(costs)
    return replace(
        task, sources=tuple(replace(s, cost=float(costs.get(s.name, s.cost))) for s in task.sources)
    )


def _checked_new(
    bundle: Bundle, cases: LocalCases, hashes: Hashes, site: SiteOptions
) -> tuple[LocalCases, Seen]:
    """The cases with one spelling for each unit, and their fingerprints."""
    before, ids = Seen.load(bundle.folder / SEEN), merge_spellings(cases.case_id.tolist(), "ids", "The cases")
    if repeat := first_repeat(ids):
        raise InputError(
            f"The case {ids[repeat[0]]!r} comes twice. Give each case one row, and name its unit."
        )
    readable = np.all(
        [np.isfinite(own).reshape(len(own), -1).any(axis=1) for own in cases.values.values()], 0
    )
    if (used := before.used_before(hashes[readable], bundle.task)).any():
        raise InputError(
            f"{used.sum():,} cases, such as {cases.case_id[readable][used.argmax()]}, were used to make "
            f"{bundle.folder}, so they cannot test it. Give new cases only."
        )
    if cases.unit is None:
        return cases, Seen(np.sort(hashes[readable]), np.empty(0, np.int64))
    if not all(cases.unit):
        raise InputError(
            f"The case {cases.case_id[(cases.unit == '').argmax()]} has no unit. Give each case one."
        )
    units = merge_spellings(cases.unit.tolist(), "units", "The cases")
    if not site.own_ids and (used := np.isin(hash_names(units), before.units)).any():
        raise InputError(
            f"The units of {used.sum():,} cases, such as {units[used.argmax()]!r}, were used to make "
            f"{bundle.folder}. Give new units only. If they merely share their names with those, say so "
            "with --own_ids."
        )
    return replace(cases, unit=np.array(units)), Seen(np.sort(hashes[readable]), np.unique(hash_names(units)))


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
    starts = "cases start, and lack sources, as the site's calibration cases do"
    return rows, Population(
        "new_units", description, "case" if cases.unit is None else unit, starts, old.simulated
    )
