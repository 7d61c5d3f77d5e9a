"""The guarantee as a certificate states it: short sentences, with one claim each."""

import math
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING, Any

from routecert.certify.cells import DETOUR
from routecert.certify.certifiers.base import percent
from routecert.certify.entries import Bill
from routecert.certify.translation import certifier_of
from routecert.certify.tries import Tries
from routecert.costs import shown
from routecert.parts import class_path, is_ours

if TYPE_CHECKING:
    from routecert.certify.certificate import Certificate


def guarantee_of(certificate: "Certificate") -> dict[str, Any]:
    options, cell_rule, population = certificate.options, certificate.cell_rule, certificate.population
    certifier, tries = certifier_of(options), Tries.of(certificate.provenance)
    kind, probability = type(certifier), tries.probability(options)
    target = "the true label" if options.targets_label else "the reference model's decision on all sources"
    truth = certificate.task and certificate.task.truth
    caveats = {
        f"It says nothing of whether {truth and truth.model} is right.": truth and truth.kind == "agreement",
        "No single pattern has a guarantee.": not cell_rule.covers_each_pattern,
        f"Nothing is promised for another {population.unit}.": population.kind == "these_units",
        "The data is simulated.": population.simulated,
        f"This rests on {class_path(kind)}, a certifier from outside RouteCert.": not is_ours(kind),
    }
    sentences = [f"This covers {population.description}.", "Each case is answered or declined."]
    claims = certifier.claims(cell_rule, target, probability)
    sentences += (
        [claim.replace(f"disagree with {target}", truth.claim) for claim in claims] if truth else claims
    )
    sentences += _decline_sentences(certificate, probability)
    sentences += _tries_sentences(tries, options.looks, has_delta=certifier.has_delta)
    sentences += [
        f"Any share of the cases whose true class is {name} may get a wrong answer."
        for name in options.miss_cap
        if name not in options.miss_limits
    ]
    if certificate.per_unit:
        sentences.append(f"Each {population.unit} counts equally, however many cases it has.")
    sentences += _bill_sentences(certificate.bill, tries) if certificate.bill else []
    sentences += [f"It assumes that {clause}." for clause in _assumptions(certificate)]
    sentences += _pretrained_sentences(certificate)
    sentences += [caveat for caveat, applies in caveats.items() if applies]
    return {
        "kind": certifier.kind,
        "scope": "simultaneous" if options.is_simultaneous and certifier.has_delta else "pointwise",
        "target": options.target,
        "alpha": options.alpha,
        **({"delta": options.delta, "probability": probability} if certifier.has_delta else {}),
        "per_pattern": cell_rule.covers_each_pattern,
        "statement": " ".join(sentences),
    }


def _decline_sentences(certificate: "Certificate", probability: float) -> list[str]:
    if not (tests := certificate.declines):
        return []
    if any(test.bound > test.cap for test in tests):
        return ["The cap on declines could not be confirmed, so nothing is answered."]
    return [
        *(
            f"At most {percent(t.cap)} of the cases whose true class is {t.true_class} are declined."
            for t in tests
        ),
        f"That is a separate claim, which holds with probability at least {percent(probability)} over the "
        "evaluation cases.",
    ]


def _pretrained_sentences(certificate: "Certificate") -> list[str]:
    learnt = (source.format.learnt for source in certificate.task.sources) if certificate.task else ()
    return [
        f"We cannot know what {name} was trained on. It assumes that these cases were no part of that."
        for name in dict.fromkeys(own.pretrained.name for own in learnt if own and own.pretrained)
    ]


def _tries_sentences(tries: Tries, looks: int, *, has_delta: bool) -> list[str]:
    sentences = [f"That allows for {looks} looks at the data, declared before the first."] * (looks > 1)
    if tries.count > looks and has_delta:
        sentences.append(f"That probability counts {tries.count} tries on these cases.")
        sentences.append("It assumes that no try's result shaped a later one.")
    elif tries.count > looks:
        sentences.append(f"It assumes that this was not picked as the best of the {tries.count} tries made.")
    return sentences


def _bill_sentences(bill: Bill, tries: Tries) -> list[str]:
    """The figures are rounded outwards."""
    sentences = [f"At least {percent(math.floor(1000 * bill.answered_bound) / 1000)} of cases are answered."]
    if bill.cost_bound is not None:
        cost = Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(bill.cost_bound))
        sentences.append(f"The mean cost is at most {cost:f}.")
    subject = "That bound holds" if len(sentences) == 1 else "Those two bounds hold"
    chance = percent(tries.bill_probability(bill.delta))
    return [*sentences, f"{subject} with probability at least {chance} over the evaluation cases."]


def _assumptions(certificate: "Certificate") -> list[str]:
    options, population, policy = certificate.options, certificate.population, certificate.policy
    clauses = list(population.assumptions)
    if population.kind == "new_units":
        counted = "case" if population.unit == "unit" and not certificate.per_unit else population.unit
        clauses.insert(0, f"the calibration {counted}s are independent of each other")
    if options.prevalence:
        shares = " and ".join(
            f"{percent(share)} {name}" for name, share in sorted(options.prevalence.items())
        )
        clauses += [f"cases are {shares}", "they differ from calibration's in that mix alone"]
    if certificate.task is None:
        return [*clauses, "cases start, and sources are available, as in the table"]
    clauses.append(population.starts)
    if certificate.task.calls:
        clauses.append("each model, with its prompt, answers as it did in the log")
    if certificate.task.has_prices and certificate.bill and certificate.bill.cost_bound is not None:
        clauses.append(f"no case costs more than {shown(certificate.task.most_cost)}, for the mean cost")
    if any(DETOUR in entry.pattern for entry in certificate.patterns if entry.status != "declined"):
        clauses.append("a case that goes without a source is like those that did so in calibration")
    if options.miss_limits or options.decline_cap or certificate.bill:
        bounded = (
            "the bounds on all cases together"
            if options.miss_limits or options.decline_cap
            else "the answered share and cost"
        )
        clauses.append(f"sources are as often available as in calibration, for {bounded}")
    if policy is not None and "guard" in policy.settings:
        clauses.append("a case whose inputs fail the guard is declined, as in calibration")
    return clauses
