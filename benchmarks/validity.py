"""Does each certifier keep its own promise, and does this harness catch methods that cheat?

    python benchmarks/validity.py [--repeats 2000] [--only Default]

The exit status is 1 if a certifier breaks its claim by more than Monte-Carlo error, or a cheat gets by.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import stats
from tqdm import trange

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.worlds import WORLDS, Draw, World
from routecert.cases import RoutedCases
from routecert.certify import CertificationOptions, certify
from routecert.certify.bounds import p_value, upper_bound

ALPHA = DELTA = 0.1
GAMMA, AUDIT_DELTA = 0.2, 0.05
FALSE_ALARM = 1e-4  # per claim, of which there are a few hundred


@dataclass(frozen=True)
class Deployed:
    """What a method does with each kind of case."""

    kinds: RoutedCases
    answers: np.ndarray
    covered: np.ndarray | None = None


@dataclass(frozen=True)
class Method:
    """A way to certify. Its options also say what it claims."""

    name: str
    options: CertificationOptions
    deploy: Callable[["Policies", Draw, CertificationOptions], Deployed]
    cheats: bool = False


class Policies:
    """A world's kinds of case under each policy."""

    def __init__(self, world: World):
        self.world, self.blind = world, world.routed("blind")
        stops = [
            world.routed(
                f"stop at {cutoff}", world.confidence < cutoff, calibration_aware=True, answer_cutoff=cutoff
            )
            for cutoff in (0.8, 0.7, 0.61)
        ]
        continuing = [
            world.routed(f"continue from {lanes}", np.isin(world.lane, lanes), calibration_aware=True)
            for lanes in ([], [0])
        ]
        # Each keeps another part of every pattern, so that their tests are nearly independent.
        levels = np.unique(world.u, return_inverse=True)[1]
        rivals = [
            world.routed(f"part {part}", levels % 4 != part, calibration_aware=True, answer_cutoff=0.61)
            for part in range(4)
        ]
        self.families = {"stops": stops, "continuing": continuing, "rivals": rivals}


def certifier(family=None, roles=("tuning", "calibration")):
    def deploy(policies, draw, options):
        members = policies.families[family] if family else [policies.blind]
        draw = draw.only(*roles)
        certificate = certify([draw.under(member) for member in members], options)
        kinds, covered = members[certificate.policy_index], None
        if options.kind == "cov":
            covered = np.ones(len(kinds), dtype=bool)
            target = kinds.probabilities[np.arange(len(kinds)), kinds.reference]
            for entry in (entry for entry in certificate.patterns if entry.status == "certified"):
                here = kinds.terminal == kinds.task.parse_pattern(entry.pattern)
                covered[here] = target[here] >= entry.lowest_probability
        return Deployed(kinds, certificate.answers(kinds), covered)

    return deploy


def cutoff_chosen_on_the_test(policies, draw, options):
    kinds, cases = policies.blind, draw.only("calibration").under(policies.blind)
    answers = np.zeros(len(kinds), dtype=bool)
    for pattern in policies.world.patterns:
        here = cases.take(cases.terminal == pattern)
        above = here.confidence >= here.confidence[:, None]
        passed = p_value(above[:, here.prediction != here.reference].sum(1), above.sum(1), ALPHA) <= DELTA
        answers |= (kinds.terminal == pattern) & (kinds.confidence >= here.confidence[passed].min(initial=2))
    return Deployed(kinds, answers)


def policy_chosen_with_no_correction(policies, draw, options):
    members = [
        replace(m, policy=replace(m.policy, calibration_aware=False)) for m in policies.families["rivals"]
    ]
    draw = draw.only("tuning", "calibration")
    certificates = [certify([draw.under(member)], options) for member in members]
    best = int(np.argmax([certificate.calibration["answered_fraction"] for certificate in certificates]))
    return Deployed(members[best], certificates[best].answers(members[best]))


def buying_on_when_uncertified(policies, draw, options):
    world = policies.world
    certificate = certify([draw.only("tuning", "calibration").under(policies.blind)], options)
    declined = [world.task.parse_pattern(e.pattern) for e in certificate.patterns if e.status == "declined"]
    kinds = world.routed("blind", np.isin(policies.blind.terminal, declined))
    return Deployed(kinds, certificate.answers(kinds))


def pooling(policies, draw, options):
    return certifier()(policies, draw, replace(options, cells="pooled"))


def counting_twice(policies, draw, options):
    twice = np.append(np.arange(len(draw.role)), np.flatnonzero(draw.role == "calibration"))
    return certifier()(policies, Draw(draw.kinds[twice], draw.role[twice]), options)


def audit_of_the_overall_error(policies, draw, options):
    deployed = certifier()(policies, draw, replace(options, audit_cap=None))
    audit = draw.only("audit").under(policies.blind)
    overall = upper_bound(int((audit.reference != audit.label).sum()), len(audit), AUDIT_DELTA)
    return replace(deployed, answers=deployed.answers & (ALPHA + overall <= GAMMA))


def delta_to_the_closest_call(policies, draw, options):
    """Gives all of δ to the pattern that only just passes, which takes its outcomes and not its count."""
    kinds = replace(policies.blind, policy=replace(policies.blind.policy, answer_cutoff=0.0))
    cases = draw.only("calibration").under(kinds)
    wrong, chances = cases.prediction != cases.reference, {}
    for pattern in policies.world.patterns:
        here = cases.terminal == pattern
        chances[cases.task.pattern_name(pattern)] = float(p_value(wrong[here].sum(), here.sum(), ALPHA))
    closest = max(chances, key=lambda name: chances[name] * (chances[name] <= DELTA))
    return Deployed(kinds, certify([cases], replace(options, patterns=[closest])).answers(kinds))


def each_pattern_with_all_of_delta(policies, draw, options):
    return certifier()(policies, draw, replace(options, scope="pointwise"))


def planned(policies, draw, options):
    """The guide cases are planning cases, each twice, as a planner's simulated routes may be."""
    guides = np.flatnonzero(draw.role == "tuning")
    rows = np.concatenate([guides, guides, np.flatnonzero(draw.role == "calibration")])
    cases = draw.under(policies.blind).take(rows)
    certificate = certify(
        [replace(cases, role=np.where(cases.role == "tuning", "planning", cases.role))], options
    )
    return Deployed(policies.blind, certificate.answers(policies.blind))


def default(name, deploy=None, cheats=False, **options):
    """Today's defaults. The worlds put their risks on the edge against the reference model."""
    options = CertificationOptions(**{"alpha": ALPHA, "delta": DELTA, "target": "reference"} | options)
    return Method(name, options, deploy or certifier(), cheats)


def method(name, deploy=None, cheats=False, **options):
    """Pointwise unless it says otherwise, and with shares of δ that the tuning cases fix."""
    return default(name, deploy, cheats, **_FIXED_SHARES | options)


_FIXED_SHARES = {"scope": "pointwise", "shares_from": "tuning", "delta_shares": "equal"}
_FIXED_SHARES |= {"confidence_weight": 0, "per_unit": None}
_CAPS = {"target": "label", "class_alpha": {"sick": 0.2}, "miss_cap": {"sick": 0.2}}
_AUDIT = {"audit_cap": GAMMA, "audit_delta": AUDIT_DELTA}
_ALL = {"scope": "simultaneous"}
METHODS = (
    default("Default"),
    default("Default, no tuning cases", certifier(roles=("calibration",))),
    default("Default, planning cases", planned),
    default("Default, equal shares, split", delta_shares="equal", test="split"),
    default("Default, caps by class and on misses", **_CAPS | {"target": "reference"}),
    default("Default, family", certifier("rivals"), family="simultaneous"),
    default("Default, select then certify", certifier("stops"), family="select"),
    default("δ shared by the outcomes", delta_to_the_closest_call, cheats=True),
    default("Each pattern with all of δ", each_pattern_with_all_of_delta, cheats=True),
    method("Risk, pointwise"),
    method("Risk, simultaneous", **_ALL),
    method("Risk, no tuning cases", certifier(roles=("calibration",))),
    method("Risk, confidence weighed", confidence_weight=300),
    method("Risk, split, pointwise", test="split"),
    method("Risk, split, simultaneous", test="split", **_ALL),
    method("Risk, coarsened", cells="n_missing"),
    method("Risk, audited", certifier(roles=("tuning", "calibration", "audit")), **_AUDIT),
    method("Risk, true label, caps by class and on misses", **_CAPS),
    method("Cov", kind="cov"),
    method("Cov, α·a_min", kind="cov", a_min=0.5),
    method("Family, simultaneous", certifier("rivals"), family="simultaneous"),
    method("Family, may buy on", certifier("continuing"), family="simultaneous"),
    method("Family, sequential", certifier("stops"), family="sequential"),
    method("Family, select then certify", certifier("stops"), family="select"),
    method("Family, K-fold", certifier("stops"), family="kfold", folds=2),
    method("Cutoff chosen on the test cases", cutoff_chosen_on_the_test, cheats=True),
    method("Policy chosen with no correction", policy_chosen_with_no_correction, cheats=True),
    method("Buying on when uncertified", buying_on_when_uncertified, cheats=True),
    method("Pooling", pooling, cheats=True),
    method("Each case counted twice", counting_twice, cheats=True),
    method("Audit of the overall error", audit_of_the_overall_error, cheats=True, **_AUDIT),
)


def broken_claims(world, options, deployed):
    """For each claim, keyed by (group, detail): 1 if it is false, or for Cov the true miscoverage."""
    kinds, mass = deployed.kinds, world.mass
    prediction, answered = kinds.prediction, mass * deployed.answers
    wrong, untrue = prediction != getattr(kinds, options.target), prediction != kinds.label
    groups = {lane.name: kinds.terminal == p for lane, p in zip(world.lanes, world.patterns, strict=True)}
    if options.cells == "n_missing":
        groups = {"one source": ~groups["easy"], "easy": groups["easy"]}
    claims = {}
    for name, here in groups.items():
        if options.kind == "cov":
            claims[name, "coverage"] = mass[here & ~deployed.covered].sum() / mass[here].sum()
            continue
        for index, emitted in enumerate(world.task.classes if options.class_alpha else [None]):
            cell = here & (prediction == index) if emitted else here
            claims[name, emitted] = (
                answered[cell & wrong].sum() > options.alpha_of(emitted) * answered[cell].sum()
            )
        if options.audit_cap:
            claims[name, "label"] = answered[here & untrue].sum() > options.audit_cap * answered[here].sum()
    for name, cap in options.miss_cap.items():
        members = kinds.label == world.task.classes.index(name)
        claims["missed", name] = answered[members & untrue].sum() > cap * mass[members].sum()
    if options.is_simultaneous:
        claims["any", None] = any(claims.values())
    return claims


@dataclass
class Result:
    """One method in one world, over all repeats."""

    method: Method
    claims: dict = field(default_factory=lambda: defaultdict(list))
    answered: dict = field(default_factory=lambda: defaultdict(list))

    def allowed(self, claim):
        options = self.method.options
        if options.kind == "cov":
            return options.alpha * (options.a_min or 1)
        return options.delta + options.audit_delta * (claim[1] == "label")

    @property
    def holds(self):
        for claim, values in self.claims.items():
            if self.method.options.kind == "cov":
                slack = stats.norm.isf(FALSE_ALARM) * stats.sem(values)
                if np.mean(values) > self.allowed(claim) + slack:
                    return False
            elif stats.binom.sf(sum(values) - 1, len(values), self.allowed(claim)) < FALSE_ALARM:
                return False
        return True

    def worst(self, group=None):
        rates = {c: np.mean(values) for c, values in self.claims.items() if group in (None, c[0])}
        return max(rates.items(), key=lambda item: item[1], default=(None, None))


def run(world, repeats, methods=METHODS, until_broken=False):
    policies, results = Policies(world), [Result(method) for method in methods]
    for repeat in trange(repeats, desc=world.name, disable=None):
        draw = world.draw(np.random.default_rng([WORLDS.index(world), repeat]))
        for result in results:
            deployed = result.method.deploy(policies, draw, result.method.options)
            for claim, value in broken_claims(world, result.method.options, deployed).items():
                result.claims[claim].append(value)
            shares = np.bincount(world.lane, world.mass * deployed.answers)
            result.answered[None].append(shares.sum())
            for lane, share in zip(world.lanes, shares / np.bincount(world.lane, world.mass), strict=True):
                result.answered[lane.name].append(share)
        if until_broken and repeat % 20 == 19 and not any(result.holds for result in results):
            break
    return results


def print_results(world, results):
    lanes = [lane.name for lane in world.lanes]
    print(f"\n{world.name}, {world.n_cases} calibration cases. Per pattern: % violations (% answered).\n")
    print("| Method | Worst | Allowed | Answered | Holds |", " | ".join(lanes), "|")
    print("|---" * (5 + len(lanes)) + "|")
    for result in results:
        claim, rate = result.worst()
        cells = [f"{100 * rate:.1f}", f"{100 * result.allowed(claim):.0f}"]
        cells += [f"{100 * np.mean(result.answered[None]):.0f}", "yes" if result.holds else "no"]
        for lane in lanes:
            rate = result.worst(lane)[1]
            violations = "-" if rate is None else f"{100 * rate:.1f}"
            cells.append(f"{violations} ({100 * np.mean(result.answered[lane]):.0f})")
        print(
            f"| {'Cheat: ' * result.method.cheats}{result.method.name} |", " | ".join(cells), "|", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=2000, help="per certifier and world")
    parser.add_argument("--cheat_repeats", type=int, default=400, help="per cheat and world")
    parser.add_argument("--only", default="", help="the methods whose name holds this text")
    args, broken = parser.parse_args(), set()
    methods = [method for method in METHODS if args.only in method.name]
    honest, cheats = ([m for m in methods if m.cheats == cheating] for cheating in (False, True))
    for world in WORLDS:
        # The second world is for the claims that share δ among patterns.
        chosen = [m for m in honest if world is WORLDS[0] or m.options.is_simultaneous]
        results = run(world, args.repeats, chosen) + run(world, args.cheat_repeats, cheats)
        print_results(world, results)
        broken |= {result.method.name for result in results if not result.holds}
    surprises = broken ^ {method.name for method in cheats}
    print(
        f"\nUnexpected: {', '.join(sorted(surprises))}"
        if surprises
        else "\nAll hold, and every cheat is caught."
    )
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
