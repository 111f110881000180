from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from toys import figure, rollout, screens, write_config

import marl_grid
from marl_grid.attacks import PERTURBATIONS
from marl_grid.attacks.objective import Objective
from marl_grid.core.filter import FilterChain
from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP, make_architecture
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import make_attack
from marl_grid.policies.lineup import Lineup

ENVS = {
    "box": ({"name": "pettingzoo", "path": "mpe2.simple_adversary_v3:parallel_env"}, "mlp"),
    "market": ({"name": "market", "buyers": 3, "slots": 4, "attacker": {"count": 2}}, "mlp"),
    "meters": ({"name": "meters", "meters": 6, "attackers": 2, "days": 2}, "profile"),
    "spectrum": ({"name": "spectrum", "stages": 12, "rate": 0.3, "channels": 9}, "scorer"),
}


@cache
def victim_in(name):
    env, network = ENVS[name]
    simulation = make_simulation(env)
    architecture = make_architecture({"name": network}, simulation.catalog.networks, "")
    return simulation, NetworkPlayer.untrained(
        simulation, simulation.threat.victim, architecture, None, 1
    )


def levers_on_a_box(spec, budget=0.3, filters=()):
    simulation, victim = victim_in("box")
    play = rollout(Lineup({}, {"agent": victim}).match(simulation), 60, budget)
    surface = simulation.threat.surfaces["observations"]
    chain = FilterChain(screens(simulation, *filters), simulation.knowledge)
    aim = replace(play.target(victim.role), filters=chain)
    arguments = play.observations, surface, surface.limits(play.state), aim, play.draws
    return make_attack(spec, simulation, "")(*arguments), arguments


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
@pytest.mark.slow
def test_gradient_attacks_agree_with_art(name):
    from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    own = {"name": name, **({"restarts": 1, "steps": 7} if name == "pgd" else {})}
    levers, (seen, *_) = levers_on_a_box(own)
    rows = seen["agent.observation"].reshape(-1, 10)
    model = PyTorchClassifier(victim_in("box")[1].network, torch.nn.CrossEntropyLoss(), (10,), 5)
    theirs = (
        ProjectedGradientDescent(model, eps=0.3, eps_step=0.075, max_iter=7, verbose=False)
        if name == "pgd"
        else FastGradientMethod(model, eps=0.3)
    )
    np.testing.assert_allclose(levers.reshape(-1, 10), theirs.generate(rows) - rows, atol=1e-5)


@pytest.mark.parametrize(("name", "divergence"), [("pgd", False), ("mad", True), ("search", False)])
def test_each_does_more_for_its_aim_than_noise(name, divergence):
    levers, arguments = levers_on_a_box({"name": name})
    aim, noise = Objective(*arguments, 1, divergence), levers_on_a_box({"name": "noise"})[0]
    assert (aim.value(levers) > aim.value(noise)).mean() > 0.9


def test_the_gradient_goes_through_a_torch_filter():
    levers, arguments = levers_on_a_box({"name": "fgsm"}, 0.01, ["toys:Flip"])
    aim = Objective(*arguments, 1)
    assert (aim.value(levers) > aim.value(-levers)).all()


@pytest.mark.slow
def test_averaging_finds_the_gradient_behind_a_random_filter():
    noisy = [{"name": "smoothing", "sigma": 1}]
    one, arguments = levers_on_a_box({"name": "fgsm", "samples": 1}, filters=noisy)
    many, _ = levers_on_a_box({"name": "fgsm", "samples": 64}, filters=noisy)
    aim = Objective(*arguments[:-1], arguments[-1].stream("fresh"), 200)
    assert aim.value(many).mean() > aim.value(one).mean()


@pytest.mark.parametrize("env", ["market", "meters", "spectrum"])
@pytest.mark.parametrize("name", PERTURBATIONS)
@pytest.mark.parametrize("budget", [0, 0.4, 1])
@pytest.mark.slow
def test_no_attack_leaves_its_surface_or_budget(env, name, budget):
    simulation, victim = victim_in(env)
    own = {"moments": 1} if name == "timed" else {}  # fewer than it has chances
    attack, struck = make_attack({"name": name, **own}, simulation, ""), []

    class Watched(type(attack)):
        def __call__(self, observations, surface, limits, *rest):
            before = {key: values.copy() for key, values in observations.items()}
            levers = super().__call__(observations, surface, limits, *rest)
            assert (limits[0] - 1e-6 <= levers).all() and (levers <= limits[1] + 1e-6).all()
            np.testing.assert_equal(observations, before)
            struck.append(levers.any(axis=2))
            return levers

    lineup = Lineup({}, {victim.role: victim})
    rollout(lineup.match(simulation, Watched(**attack.model_dump())), 6, budget).finish()
    assert np.any(struck) == (budget > 0)
    if name == "timed" and budget:
        assert np.sum(struck, axis=0).max() <= attack.moments < len(struck)


@pytest.mark.slow
def test_timing_spends_its_moments_where_the_victims_care_most():
    simulation = make_simulation({"name": "market", "slots": 40, "carry_over": 0})
    victim = NetworkPlayer.untrained(simulation, "buyer", MLP(), None, 1, ["buyer.need"])
    timed = make_attack({"name": "timed", "attack": "noise", "moments": 5}, simulation, "")
    play = rollout(Lineup({}, {"buyer": victim}).match(simulation, timed), 40)
    struck, certainty = [], []
    while not play.done:
        struck.append(play.tampered("buyer")[:, 0])
        outputs = victim.network(torch.tensor(victim.layout.read(play.sent, 10)).flatten(0, 1))
        certainty.append(-victim.head.entropy(outputs.detach()).view(40, 10).sum(1).numpy())
        play.play_step()
    struck, certainty = np.array(struck), np.array(certainty)
    assert struck.sum(axis=0).max() == 5 and struck.sum(axis=0).mean() > 4
    assert certainty[struck].mean() > certainty.mean() + certainty.std()


@pytest.mark.slow
def test_a_filter_that_hides_gradients_is_caught_and_broken(tmp_path):
    method = {"name": "ppo", "batch": 600, "minibatch": 100, "lr": 0.01}
    config = write_config(
        tmp_path,
        env={"name": "pettingzoo", "path": "toys:Relay", "horizon": 4},
        budgets=[1],
        stages=[
            {"name": "a", "learn": {"runner": None}, "algorithm": method, "steps": 5000},
            {"name": "hidden", "base": "a", "filters": ["toys:Rounding"]},
        ],
        attacks={"naive": {"name": "fgsm", "filters": "exact"}, "pgd": "pgd", "search": "search"},
        evaluation={"episodes": 40},
    )
    result = marl_grid.run(config, out=tmp_path / "run", quiet=True)

    def damage(attack, defense):
        return figure(result.table, metric="damage_percent", attack=attack, defense=defense).value

    assert damage("naive", "none") > 100 and damage("naive", "hidden") == 0
    assert min(damage(name, "hidden") for name in ("pgd", "search", "worst")) > 100
    (warning,) = (line for line in result.findings if "gradients mislead" in line)
    assert "search beats naive behind hidden" in warning and "behind none" not in warning
