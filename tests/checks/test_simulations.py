"""Each mistake in an environment gets one message that names it."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from toys import Duel, Guess, write_config

import marl_grid
from marl_grid import (
    Field,
    InputError,
    Ratio,
    Role,
    Simulation,
    Surface,
    Threat,
    check_simulation,
)
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import load_config

AGENTS = Role(3, Discrete(2), ("cue",))
UTILITY = "agent", "utility"


class Echo(Simulation):
    roles = {"agent": AGENTS, "jammer": Role(1, Discrete(2), ("jam",))}
    fields = {"cue": Field(0, 1), "jam": Field(0, 1)}
    horizon, threat = 6, Threat("agent", "jammer")

    def reset(self, draws, budget, split):
        return {"cue": draws.uniform(3), "earned": np.zeros(len(budget))}

    def observe(self, state):
        cue = state["cue"]
        return {
            "cue": cue,
            "jam": cue[:, :1],
            "agent.acts": cue > -1,
            "jammer.acts": cue[:, :1] > 0,
        }

    def step(self, state, actions, acting, draws):
        reward = actions["agent"] * state["cue"] * actions["jammer"]
        state.update(cue=draws.uniform(3), earned=state["earned"] + reward.mean(axis=1))
        return {"agent": reward, "jammer": -reward[:, :1]}

    def metrics(self, state):
        return {(role, "utility"): Ratio.per_episode(state["earned"]) for role in self.roles}


def but(method, change):
    """A method of Echo whose result is changed."""
    return {method: lambda self, *given: change(getattr(Echo, method)(self, *given))}


def cue(change):
    return but("observe", lambda seen: seen | {"cue": change(seen["cue"])})


def without(key):
    return lambda found: {name: value for name, value in found.items() if name != key}


def own_init(self, homes=5):
    self.homes = homes


def overwriting(self, state, *rest):
    state["cue"] *= 0.5
    return Echo.step(self, state, *rest)


def clocked_reset(self, *given):
    self.clock = 0
    return Echo.reset(self, *given)


def clocked_step(self, *given):
    self.clock += 1
    return {role: self.clock * earned for role, earned in Echo.step(self, *given).items()}


def surfaced(role="agent", moved="cue", limits=lambda state: (-state["cue"], state["cue"])):
    return {"threat": Threat("agent", "jammer", {"s": Surface(role, {moved: np.eye(1)}, limits)})}


MISTAKES = [
    ({"horizon": 2.5}, "`horizon` must be the number of steps"),
    ({"settings_class": dict}, "settings_class = YourSettings"),
    ({"reset": lambda self, *_: self.settings.homes}, r"line \d+.*'homes'.*settings_class ="),
    ({"__init__": own_init}, r"__init__\(self, settings\)"),
    ({"__init__": lambda self, settings: settings.homes}, "'homes'.*settings_class ="),
    ({"__init__": lambda self, settings: self.settings}, r"super\(\).__init__\(settings\)"),
    ({"fields": {"cues": Field(0, 1)}}, "reads 'cue', which is not in `fields`. Did you mean"),
    ({"roles": {"agent": Role(3, Discrete(2), "cue")}}, "with a comma"),
    ({"roles": {"agent": Role(3, 2, ("cue",))}}, "its actions are 2"),
    ({"threat": Threat("agent", "jamer")}, "attacker 'jamer' is no role. Did you mean 'jammer'"),
    ({"threat": Threat("agents", "jammer")}, "victim 'agents' is no role"),
    ({"known_by": {"cue": ["operater"]}}, "Did you mean 'operator'"),
    (surfaced(role="jammer"), "'jammer' is no defending role"),
    (surfaced(moved="cues"), "moves 'cues', which is no field"),
    (surfaced(), r"limits of the surface 's'.*\(4, 3, 1\)"),
    ({"fields": Echo.fields | {"cue": Field(0, 0.1, exposed=True)}}, "clip it .* Widen them"),
    (but("observe", without("agent.acts")), "must return 'agent.acts'"),
    (but("observe", without("cue")), "doesn't return 'cue'"),
    (but("observe", lambda seen: seen | {"agent.acts": seen["cue"]}), "must be booleans"),
    (cue(lambda values: values.T), "a row for each of the 4 episodes"),
    (cue(lambda values: values[:, 0]), r"has shape \(4,\), but .* need \(4, 3\)"),
    (cue(lambda values: values * np.nan), "'cue' holds NaN"),
    (but("step", lambda rewards: None), "return each role's rewards"),
    (but("step", without("jammer")), "no rewards for 'jammer'"),
    (but("step", lambda earned: earned | {"agent": earned["jammer"]}), r"shape \(4, 3\)"),
    (but("step", lambda earned: earned | {"agent": earned["agent"] + np.inf}), "infinity"),
    (but("step", lambda rewards: 1 / 0), r"ZeroDivisionError in test_simulations.py, line \d+"),
    (but("metrics", without(("jammer", "utility"))), "lacks .'jammer', 'utility'.: what the att"),
    (but("metrics", without(UTILITY)), "lacks .'agent', 'utility'."),
    (but("metrics", lambda found: {UTILITY: found[UTILITY].total}), "Return Ratio.per_episode"),
    (but("metrics", lambda _: {UTILITY: Ratio.per_episode(np.ones((4, 3)))}), "one number for"),
    (cue(lambda values: np.random.default_rng().random(values.shape)), "random numbers from `dr"),
    (cue(lambda values: np.random.default_rng(0).random(values.shape)), "others in its batch"),
    (cue(lambda values: values - values.mean(axis=0)), "others in its batch"),
    (cue(lambda values: values / len(values)), "others in its batch"),
    ({"reset": clocked_reset, "step": clocked_step}, "It carries `self.clock`"),
    ({"step": overwriting}, "writes into the array that `observe` gave as 'cue'"),
]


@pytest.mark.parametrize(("members", "message"), MISTAKES)
def test_a_mistake_is_named(members, message):
    with pytest.raises(InputError, match=f"^Mine: .*{message}"):
        check_simulation(type("Mine", (Echo,), members))


def test_a_missing_member_and_settings_without_a_class_are_named():
    methods = {name: vars(Echo)[name] for name in Simulation.__abstractmethods__}
    with pytest.raises(InputError, match="doesn't define step"):
        check_simulation(type("Mine", (Echo,), {"step": Simulation.step}))
    with pytest.raises(InputError, match="has no `roles`"):
        check_simulation(type("Mine", (Simulation,), methods))
    with pytest.raises(InputError, match=r"env\.homes: Echo has no settings.*settings_class ="):
        check_simulation(Echo, homes=3)


def test_what_works_is_let_through():
    def caching(self, state):
        self.ones = getattr(self, "ones", np.ones(3))
        return Echo.observe(self, state)

    loose = {"fields": Echo.fields | {"cue": Field(0, 0.1)}}
    limits = surfaced(limits=lambda state: (0 * state["cue"][..., None], state["cue"][..., None]))
    for members in (loose, limits, {"observe": caching}, {"horizon": 10**9}):
        check_simulation(type("Mine", (Echo,), members))
    for given in (Duel, "toys:Duel", Guess(Guess.settings_class(actions="box"))):
        assert check_simulation(given) is None


def test_a_run_checks_before_it_trains_and_once_for_all_seeds(tmp_path, monkeypatch):
    stages = [{"name": "a", "learn": {"attacker": None}, "steps": 9}]
    config = write_config(tmp_path, env="toys:Duel", stages=stages, seed=[0, 1, 2])
    checked = []
    with monkeypatch.context() as patch:
        patch.setattr("marl_grid.checks.automatic.examine_simulation", checked.append)
        Experiment(load_config(config))
        Experiment(load_config("market-smoke"))
    assert list(map(type, checked)) == [Duel]

    metrics = Duel.metrics
    monkeypatch.setattr(Duel, "metrics", lambda *a: without(("attacker", "utility"))(metrics(*a)))
    with pytest.raises(InputError, match=r"Duel: `metrics` lacks \('attacker', 'utility'\)"):
        marl_grid.run(config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
