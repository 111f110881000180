"""A defense that cheats or slips is refused with the reason, and an honest one is not."""

import time
from typing import ClassVar

import numpy as np
import pytest
import torch
from pydantic import PrivateAttr
from toys import Guess, write_config

import marl_grid
from marl_grid import Filter, Filtered, InputError, check_filter
from marl_grid.envs import make_simulation
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import load_config

MARKET = make_simulation({"name": "market", "buyers": 3, "sellers": 3, "slots": 4})
MEANS, DECLARED = "buyer.market", "buyer.declared"
KEPT = {}


class Own(Filter):
    """Adds what `rule` returns to the published means."""

    shared: ClassVar[list] = []
    _own: dict = PrivateAttr(default_factory=dict)

    def __call__(self, observations, state, draws):
        shift = self.rule(observations, state, draws)
        return Filtered({MEANS: observations[MEANS] + shift}, state={"sum": np.ones(1), "log": []})


def own(rule, **members):
    return type("Mine", (Own,), {"rule": rule, "__module__": __name__, **members})


def since_last(store, seen):
    """Starts anew in each episode, so only a probe between two steps shows it."""
    last = store.get("last", 0) if seen["step"][0] else 0
    store["last"] = seen[MEANS]
    return last


def on_class(self, seen, *_):
    self.shared.append(1)
    return len(self.shared)


def in_global(self, seen, *_):
    KEPT["calls"] = KEPT.get("calls", 0) + 1
    return KEPT["calls"]


def behind_the_lock(self, seen, *_):
    seen[MEANS].flags.writeable = True
    seen[MEANS][:] += 1
    return 0


def under_attack(self, seen, *_):
    return seen[MEANS].mean() if seen["step"][0] and seen[DECLARED].max() > 5 else 0


CHEATS = [
    (lambda _, seen, *__: seen["attacker.need"], "reads 'attacker.need', which is known only to"),
    (lambda _, seen, *__: seen.get("attacker.need", 0), "reads 'attacker.need'"),
    (lambda _, seen, *__: "buyer.need" in seen, "reads 'buyer.need'.*owner = \"buyer\""),
    (lambda _, seen, *__: seen[MEANS].fill(0), r"writes into its input in test_filters.py, line"),
    (behind_the_lock, r"changes its input observations\['buyer.market'\]"),
    (lambda _, seen, *__: seen.pop(DECLARED).size, r"changes its input observations\['buyer.dec"),
    (lambda _, seen, state, __: state.setdefault("n", 1), r"changes its input state\['n'\]"),
    (lambda _, seen, state, __: state.get("log", []).append(1) or 0, r"input state\['log'\]"),
    (lambda _, seen, state, __: state["sum"].fill(2) if state else 0, "writes into its input"),
    (lambda self, seen, *_: since_last(self._own, seen), "It carries `self._own`"),
    (lambda self, seen, *_: self._own.setdefault("first", seen[MEANS][0]), "carries `self._own`"),
    (on_class, "It carries `Own.shared`"),
    (in_global, "It carries the global `KEPT`"),
    (lambda _, seen, *__: seen[MEANS].mean(axis=0), "depends on the others in its batch"),
    (under_attack, "depends on the others in its batch"),
    (lambda *_: np.random.default_rng().random(), "random numbers from `draws`"),
    (lambda *_: np.random.rand(), "random numbers from `np.random`"),  # noqa: NPY002
    (lambda _, seen, state, draws: draws.normal(1, 1), "Set `random = True`"),
    (lambda _, seen, *__: seen[DECLARED].squeeze()[:, :1, None], "IndexError in test_filters"),
    (lambda _, seen, *__: 1 / (3 - int(seen["step"][0])), r"ZeroDivisionError in \S+, line \d+"),
]


@pytest.mark.parametrize(("rule", "message"), CHEATS)
def test_a_filter_is_refused_with_the_reason(rule, message):
    with pytest.raises(InputError, match=f":Mine: .*{message}"):
        check_filter(own(rule), MARKET)


def test_the_memory_behind_a_view_is_out_of_bounds():
    class Leaky(Guess):
        known_by = {"first": ["operator"]}

        def observe(self, state):
            return super().observe(state) | {"first": state["cue"][:, :1]}

    class Spy(Filter):
        def __call__(self, observations, state, draws):
            return Filtered({}, {"guesser": observations["first"].base[:, -1:] > 0})

    with pytest.raises(InputError, match=r"reads the memory around them, as `array\.base` does"):
        check_filter(Spy, Leaky)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda self, world, *_: self._own.update(world=world) or {}, "keeps the simulation"),
        (lambda self, _, examples, __: KEPT.update(kept=examples) or {}, "keeps the examples"),
        (lambda self, *_: self._own.update(shift=1) or {}, "once it is saved and loaded"),
        (lambda *_: None, "must return a dict of arrays"),
    ],
)
def test_a_filter_takes_only_its_weights_from_fit(fit, message):
    with pytest.raises(InputError, match=message):
        check_filter(own(lambda self, *_: self._own.get("shift", 0), fit=fit), MARKET)


def test_honest_filters_pass():
    def network(self, seen, *_):
        if "weights" not in self._own:
            self._own["weights"] = torch.linspace(-1, 1, 2 * 64).reshape(2, 64)
        hidden = torch.tensor(seen[MEANS]).float() @ self._own["weights"]
        return (hidden.relu() @ self._own["weights"].T).numpy() + seen.get("no such thing", 0)

    def choosy(self, simulation, examples, seed):
        return {"mean": examples(20, attacked=False)[MEANS][17 * simulation.horizon]}

    check_filter(own(network), MARKET)
    check_filter(own(lambda _, seen, state, draws: draws.normal(1, 1), random=True)(), MARKET)
    check_filter(own(lambda self, *_: self.weights["mean"], fit=choosy), MARKET)
    check_filter("toys:Blindfold", "market", buyers=2, sellers=2, slots=2)


class Late(Own):
    """Its fit goes on until it has more examples than a trial gets. Then it mixes episodes."""

    def fit(self, simulation, examples, seed):
        while len(examples(20, attacked=False)["step"]) < 20 * simulation.horizon:
            time.sleep(0.01)
        return {}

    def rule(self, seen, *_):
        return seen[MEANS].mean(axis=0)


def experiment(folder, monkeypatch, kind, **more):
    monkeypatch.setattr("toys.Mine", kind, raising=False)
    env = {"name": "market", "buyers": 3, "sellers": 3, "slots": 4}
    stages = [{"name": name, "filters": ["toys:Mine", "plausibility"]} for name in "ab"]
    return write_config(folder, env=env, stages=stages, **more)


def test_a_filter_that_is_slow_to_fit_is_checked_once_it_is_fitted(tmp_path, monkeypatch):
    monkeypatch.setattr("marl_grid.checks.automatic.FIT_SECONDS", 0.05)
    config = experiment(tmp_path, monkeypatch, Late)
    Experiment(load_config(config))
    with pytest.raises(InputError, match=r"stages\.\w\.filters\.0: toys:Mine: .* in its batch"):
        marl_grid.train(config, out=tmp_path / "run", quiet=True)


def test_a_filter_that_is_quick_to_fit_is_refused_before_any_training(tmp_path, monkeypatch):
    config = experiment(tmp_path, monkeypatch, own(Late.rule, fit=lambda *_: {}))
    with pytest.raises(InputError, match=r"stages\.a\.filters\.0: toys:Mine: .* in its batch"):
        Experiment(load_config(config))


def test_only_the_users_filter_is_checked_and_only_once(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(
        "marl_grid.checks.automatic.examine_quickly", lambda screen, *_: checked.append(screen.name)
    )
    Experiment(load_config(experiment(tmp_path, monkeypatch, Late, seed=[0, 1, 2])))
    assert checked == ["toys:Mine"]


def test_a_script_that_counts_its_calls_is_refused(tmp_path):
    calls = []

    class Tiring(marl_grid.Script):
        def act(self, simulation, role, observations, draws):
            calls.append(1)
            return np.full(observations["buyer.acts"].shape, min(len(calls), 99))

    config = {"env": "market", "stages": [{"name": "a", "players": {"buyer": Tiring}}]}
    with pytest.raises(InputError, match=r"players.buyer: .* may keep nothing between calls"):
        marl_grid.train(config, out=tmp_path / "run")


def test_a_filter_that_gathers_data_for_later_is_refused():
    class WarmsUp(Filter):
        _seen: list = PrivateAttr(default_factory=list)

        def __call__(self, observations, state, draws):
            self._seen.append(observations["buyer.market"].max())
            cap = np.median(self._seen) if len(self._seen) > 10_000 else np.inf
            return Filtered({"buyer.market": observations["buyer.market"].clip(max=cap)})

    with pytest.raises(InputError, match=r"gathers `self._seen` from one episode to the next"):
        check_filter(WarmsUp)
