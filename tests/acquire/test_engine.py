import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from routecert.acquire.engine import Engine
from routecert.acquire.kernels import FoldedKernel, PlainKernel
from routecert.acquire.noise import NoiseBank
from routecert.acquire.predictor import CompletingPredictor
from routecert.acquire.translation import POLICIES, policy_from_json
from routecert.errors import InputError
from routecert.networks.embedding import embed
from routecert.networks.masks import to_masks
from tests.acquire.worlds import NEAR_TIE, World, groups_of, make_policy, make_task

# Those with models of their own are held to the same in test_planner.py.
PLAIN_POLICIES = [name for name, kind in POLICIES.items() if not kind.has_own_models]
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
    routes = world.engine(direct).route(policy, *cases)
    for row, want in enumerate(world.oracle_routes(policy, cases, direct=direct)):
        if groups_of(routes)[row] != want.groups:
            assert want.margin < NEAR_TIE, f"case {row} differs, and not by a near-tie"
            continue
        assert routes.terminal[row] == want.terminal
        assert float(routes.spent[row]) == pytest.approx(want.cost)
        assert routes.residual_size[row] == want.residual_size or want.margin < NEAR_TIE
        torch.testing.assert_close(routes.probabilities[row], want.probabilities, atol=1e-4, rtol=0)
    return routes


@pytest.mark.parametrize("name", PLAIN_POLICIES)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(problem=problems(), seed=st.integers(0, 999), masked=st.booleans(), direct=st.booleans())
def test_engine_agrees_with_the_oracle(name, problem, seed, masked, direct):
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
    whole = world.engine().route(policy, *cases)
    engine = world.engine()
    engine.predictor.chunk_bytes = 1
    for rows in order.split([1, 7, 32]):
        part = engine.route(policy, *(values[rows] for values in cases))
        assert torch.equal(part.groups, whole.groups[rows])
        torch.testing.assert_close(part.probabilities, whole.probabilities[rows], atol=1e-5, rtol=0)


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
    sources, keys = {name: 30 * torch.randn(50, 3) for name in STAGED.names}, torch.arange(50)

    def route(sources):
        cases = embed(world.reference, STAGED, [batch_of(STAGED, sources)], torch.device("cpu"))
        return world.engine(direct).route(policy, cases.embeddings, cases.start, cases.available, keys)

    clean = route(sources)
    unbought = ~to_masks(clean.terminal, 5)
    assert unbought.any(dim=1).all()
    spoilt = route(
        {name: sources[name].masked_fill(unbought[:, [i]], torch.nan) for i, name in enumerate(sources)}
    )
    assert torch.equal(spoilt.groups, clean.groups)
    assert torch.equal(spoilt.probabilities, clean.probabilities)


def test_nan_in_a_bought_source_stops_the_case_with_no_prediction():
    world = World.random(STAGED)
    embeddings, *rest = world.cases(4)
    embeddings[2] = torch.nan
    routes = world.engine().route(make_policy("buy_everything", STAGED), embeddings, *rest)
    assert routes.probabilities.isnan().all(dim=1).tolist() == [False, False, True, False]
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

    cramped = World(STAGED, world.reference, Cramped(), world.bank).engine().route(policy, *cases)
    assert refused
    assert torch.equal(cramped.groups, world.engine().route(policy, *cases).groups)


def test_sixty_two_sources_route_without_enumerating_patterns():
    task = make_task([1] * 62)
    world = World.random(task)
    routes = world.engine().route(make_policy("buy_everything", task), *world.cases(2))
    assert routes.terminal.tolist() == [2**62 - 1] * 2


def test_budget_admits_costs_that_sum_to_it_on_paper():
    task = make_task([0.1, 0.2])
    world = World.random(task)
    assert (
        world.engine().route(make_policy("buy_everything", task, budget=0.3), *world.cases(1)).terminal == 3
    )


def test_autocast_does_not_reach_routing():
    world, policy = World.random(STAGED, 1), make_policy("greedy", STAGED)
    cases, engine = world.cases(10), world.engine()
    with torch.autocast("cpu"):
        inside = engine.route(policy, *cases)
    assert torch.equal(inside.probabilities, engine.route(policy, *cases).probabilities)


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
    expected = world.engine().route(policy, *cases)
    predictor = CompletingPredictor(
        world.reference.to(device), world.completion.to(device), world.bank.to(device)
    )
    routes = Engine(STAGED, predictor).route(policy, *(part.to(device) for part in cases))
    assert routes.groups.is_cuda
    assert (routes.groups.cpu() != expected.groups).any(dim=1).double().mean() < 0.005
