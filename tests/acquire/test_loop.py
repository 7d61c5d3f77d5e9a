import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from routecert.acquire.loop import CasesToRoute, Loop
from routecert.acquire.options import POLICY_NAMES
from routecert.acquire.translation import policy_class, policy_from_json
from routecert.arrays import to_masks
from routecert.costs import paid_for
from routecert.errors import InputError
from routecert.networks.embedding import embed
from routecert.networks.kernels import FoldedKernel, PlainKernel
from routecert.networks.noise import NoiseBank
from tests.acquire.worlds import NEAR_TIE, World, groups_of, make_policy, make_task, to_route

# Those with models of their own are held to the same in test_planner.py.
PLAIN_POLICIES = [name for name in POLICY_NAMES if not policy_class(name).has_own_models]
STAGED = make_task([1, 2, 0.5, 1.5, 3], {1: [0], 4: [1]})


@st.composite
def problems(draw):
    count = draw(st.integers(1, 5))
    costs = draw(st.lists(st.sampled_from([0, 0.1, 0.2, 1, 1, 2.5]), min_size=count, max_size=count))
    requires = {i: draw(st.sets(st.integers(0, i - 1), max_size=1)) for i in range(1, count)}
    task = make_task(costs, requires, mandatory=draw(st.booleans()), n_classes=draw(st.integers(2, 4)))
    spare = draw(st.sampled_from([None, None, 0.3, 2, 3.5]))
    budget = None if spare is None else task.cost_of(task.mandatory_pattern) + spare
    onward = tuple(draw(st.sets(st.integers(0, task.full_pattern), max_size=3)))
    return task, {"budget": budget, "continue_at": onward}


def assert_matches_oracle(world, policy, cases, direct=False):
    routes = world.route(policy, cases, direct=direct)
    for row, want in enumerate(world.oracle_routes(policy, cases, direct=direct)):
        if groups_of(routes)[row] != want.groups:
            assert want.margin < NEAR_TIE, f"case {row} differs, and not by a near-tie"
            continue
        assert routes.observed[row] == want.terminal
        assert paid_for(world.task, routes.start, routes.observed)[row] == pytest.approx(want.cost)
        assert routes.residual_size[row] == want.residual_size or want.margin < NEAR_TIE
        np.testing.assert_allclose(routes.probabilities[row], want.probabilities, atol=1e-4, rtol=0)
    return routes


@pytest.mark.parametrize("name", PLAIN_POLICIES)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(problem=problems(), seed=st.integers(0, 999), masked=st.booleans(), direct=st.booleans())
def test_loop_agrees_with_the_oracle(name, problem, seed, masked, direct):
    task, shared = problem
    world = World.random(task, seed)
    assert_matches_oracle(world, make_policy(name, task, **shared), world.cases(5, masked), direct)


@pytest.mark.parametrize("kind", ["vae", "diffusion"])
def test_agreement_covers_varied_routes_with_pairs_and_few_near_ties(kind):
    world, policy = World.random(STAGED, 1, kind), make_policy("look_ahead", STAGED)
    cases = world.cases(60, masked=True)
    routes = groups_of(assert_matches_oracle(world, policy, cases))
    assert len(set(map(tuple, routes))) >= 8
    assert any(group.bit_count() == 2 for route in routes for group in route)
    assert sum(route.margin < NEAR_TIE for route in world.oracle_routes(policy, cases)) <= 6


@pytest.mark.parametrize("name", PLAIN_POLICIES)
def test_routes_do_not_depend_on_batch_size_order_or_chunks(name):
    world, policy = World.random(STAGED, 1), make_policy(name, STAGED, budget=6)
    cases, order = world.cases(40), torch.randperm(40)
    whole = world.route(policy, cases)
    loop = Loop(world.predictor(), policy)
    loop.predictor.chunk_bytes = 1
    for rows in order.split([1, 7, 32]):
        part = loop.run(to_route(*(values[rows] for values in cases)))
        assert np.array_equal(part.groups, whole.groups[rows.numpy()])
        np.testing.assert_allclose(part.probabilities, whole.probabilities[rows.numpy()], atol=1e-5, rtol=0)


def batch_of(task, sources):
    n = len(sources["s0"])
    everything = torch.ones(n, len(task.sources), dtype=torch.bool)
    ids = [str(i) for i in range(n)]
    masks = {"observed": ~everything, "available": everything, "present": everything}
    return {"sources": sources, **masks, "label": torch.zeros(n).long(), "case_id": ids, "unit": ids}


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("name", PLAIN_POLICIES)
def test_nan_in_every_unbought_source_changes_nothing(name, direct):
    world, policy = World.random(STAGED, 1), make_policy(name, STAGED, budget=5)
    sources, reads = {name: 30 * torch.randn(50, 3).numpy() for name in STAGED.names}, np.zeros((50, 5), bool)
    nothing, everything = np.zeros(50, np.int64), np.full(50, STAGED.full_pattern)

    def route(sources, encoded_beforehand):
        def read(source, rows):
            reads[rows, STAGED.names.index(source.name)] = True
            return sources[source.name][rows], {}

        predictor = world.predictor(direct)
        known = (
            np.hstack([predictor.features(index, sources) for index in range(5)])
            if encoded_beforehand
            else None
        )
        cases = CasesToRoute(list(map(str, range(50))), nothing, everything, everything, nothing, read, known)
        return Loop(predictor, policy).run(cases)

    for encoded_beforehand in (False, True):  # as in service, and as in calibration
        clean = route(sources, encoded_beforehand)
        unbought = ~to_masks(clean.observed, 5)
        assert unbought.any(axis=1).all()
        assert not (reads & unbought).any()
        hidden = {name: np.where(unbought[:, [i]], np.nan, sources[name]) for i, name in enumerate(sources)}
        spoilt = route(hidden, encoded_beforehand)
        np.testing.assert_array_equal(spoilt.groups, clean.groups)
        np.testing.assert_array_equal(spoilt.probabilities, clean.probabilities)


def test_nan_in_a_bought_source_stops_the_case_with_no_prediction():
    world = World.random(STAGED)
    embeddings, *rest = world.cases(4)
    embeddings[2] = torch.nan
    routes = world.route(make_policy("buy_everything", STAGED), (embeddings, *rest))
    assert np.isnan(routes.probabilities).all(axis=1).tolist() == [False, False, True, False]
    assert [len(route) for route in groups_of(routes)] == [5, 5, 1, 5]


def test_observed_source_without_its_prerequisite_is_refused():
    batch = batch_of(STAGED, {name: torch.randn(2, 3) for name in STAGED.names})
    batch["observed"][1, 4] = True
    with pytest.raises(InputError, match="case '1' are wrong at source 's0'"):
        embed(World.random(STAGED).reference, STAGED, [batch], torch.device("cpu"))


def test_folded_kernel_gives_the_plain_logits():
    world = World.random(STAGED)
    observed = torch.rand(9, 5) < 0.5
    embeddings = torch.randn(9, 3, 5, 4) * observed[:, None, :, None]
    plain, folded = (kernel(world.reference, world.completion) for kernel in (PlainKernel, FoldedKernel))
    arguments = embeddings, observed, world.bank.fresh
    torch.testing.assert_close(folded(*arguments), plain(*arguments), atol=1e-4, rtol=1e-4)


def test_running_out_of_memory_shrinks_the_chunks_and_keeps_the_routes():
    world, policy = World.random(STAGED, 1), make_policy("look_ahead", STAGED)
    cases, refused = world.cases(40, masked=True), []

    class Cramped:
        noise_size = world.completion.noise_size

        def complete(self, embeddings, observed, noise):
            if len(embeddings) > 9:
                refused.append(len(embeddings))
                raise torch.OutOfMemoryError
            return world.completion.complete(embeddings, observed, noise)

    cramped = World(STAGED, world.reference, Cramped(), world.bank).route(policy, cases)
    assert refused
    assert np.array_equal(cramped.groups, world.route(policy, cases).groups)


def test_sixty_two_sources_route_without_enumerating_patterns():
    task = make_task([1] * 62)
    world = World.random(task)
    routes = world.route(make_policy("buy_everything", task), world.cases(2))
    assert routes.observed.tolist() == [2**62 - 1] * 2


def test_budget_admits_costs_that_sum_to_it_on_paper():
    task = make_task([0.1, 0.2])
    world = World.random(task)
    assert world.route(make_policy("buy_everything", task, budget=0.3), world.cases(1)).observed == 3


def test_autocast_does_not_reach_routing():
    world, policy = World.random(STAGED, 1), make_policy("greedy", STAGED)
    cases = world.cases(10)
    with torch.autocast("cpu"):
        inside = world.route(policy, cases)
    np.testing.assert_array_equal(inside.probabilities, world.route(policy, cases).probabilities)


@pytest.mark.parametrize("name", PLAIN_POLICIES)
def test_policy_survives_json(name):
    policy = make_policy(name, STAGED, budget=3.0, continue_at=(1, 3))
    assert policy_from_json(json.loads(json.dumps(policy.to_json()))) == policy


def test_noise_bank_is_seeded_antithetic_and_nearly_standard():
    bank, again, other = (NoiseBank.draw(8, 64, 4, seed) for seed in (0, 0, 1))
    assert torch.equal(bank.fresh, again.fresh)
    assert not torch.equal(bank.current, other.current)
    assert torch.equal(bank.current[:32], -bank.current[32:])
    assert (bank.current.std(dim=0) - 1).abs().max() < 0.15


@pytest.mark.gpu
@pytest.mark.parametrize("name", PLAIN_POLICIES)
def test_gpu_gives_the_cpu_routes_apart_from_near_ties(name):
    world, policy, device = World.random(STAGED, 1), make_policy(name, STAGED), torch.device("cuda")
    cases = world.cases(2000, masked=True)
    expected = world.route(policy, cases)
    world.reference.to(device), world.completion.to(device)
    loop = Loop(world.predictor(device=device), policy)
    assert loop.predictor.as_embeddings(cases[0].flatten(1).numpy()).is_cuda
    assert (loop.run(to_route(*cases)).groups != expected.groups).any(axis=1).mean() < 0.005
