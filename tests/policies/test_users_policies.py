"""Any callable or module plays a role, and a wrong one is refused before any training."""

import sys

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from torch import nn

import marl_grid
from marl_grid import InputError
from marl_grid.core.chain import Episodes, Rollout, play
from marl_grid.plan.loading import load_config
from marl_grid.plan.plan import Plan

MARKET = {"name": "market", "buyers": 3, "sellers": 3}
WEIGHTS = np.random.default_rng(0).normal(size=(5, 100)).astype(np.float32)
EPISODES = Episodes(0, "test", np.arange(4), [5])


def planned(policy, env=MARKET, role="buyer", **further):
    stages = [{"name": "mine", "players": {role: policy}}]
    return Plan(load_config({"env": env, "stages": stages, **further}))


def first_actions(policy, env=MARKET, role="buyer"):
    """What the policy does in the first step, and the rows that the PettingZoo view shows."""
    plan, view = planned(policy, env, role), marl_grid.parallel_env(**env, budget=0)
    seen, infos = view.reset(seed=3)
    rollout = Rollout(
        plan.drafts["mine"].match(plan.simulation), Episodes(3, "train", np.arange(1))
    )
    acting = [name for name in view.names[role] if infos[name]["acts"]]
    assert acting
    return rollout.decide()[role].actions[rollout.acting(role)], np.array([seen[n] for n in acting])


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights, self.dropout = nn.Parameter(torch.tensor(WEIGHTS)), nn.Dropout()

    def forward(self, rows):
        return self.dropout(rows @ self.weights)


class Choosing(Linear):
    def forward(self, rows):
        return super().forward(rows).argmax(dim=1)


class Predicting:
    def predict(self, rows, deterministic=False):
        return (rows @ WEIGHTS).argmax(axis=1) * deterministic, None


@pytest.mark.parametrize(
    ("policy", "gradients"),
    [
        (lambda rows: rows @ WEIGHTS, False),
        (lambda rows: [(row @ WEIGHTS).argmax() for row in rows], False),
        (lambda rows: (rows @ WEIGHTS).argmax(axis=1, keepdims=True).squeeze(), False),
        (Linear(), True),
        (Linear, True),
        (Choosing(), False),
        (Predicting(), False),
    ],
)
def test_each_kind_acts_on_the_views_vectors(policy, gradients):
    actions, rows = first_actions(policy)
    assert actions.tolist() == (rows @ WEIGHTS).argmax(axis=1).tolist()
    plan = planned(policy, attacks={"fgsm": "fgsm", "search": "search"})
    met = {game.attack for game in plan.games(plan.drafts)}
    assert met == {"none", "search"} | ({"fgsm"} if gradients else set())


def test_gradients_sway_more_than_noise_and_leave_the_module_alone():
    module = Linear()
    attacks = {name: {"name": name, "surface": "published"} for name in ("fgsm", "noise")}
    plan = planned(module, attacks=attacks)

    def chances(attack):
        """The change in the probability of the action that is best without an attack."""
        lineup, layout = plan.drafts["mine"], plan.simulation.layout("buyer")
        rollout = Rollout(lineup.match(plan.simulation, attack), EPISODES)
        found = []
        for _ in range(12):
            honest = rollout.observations | plan.simulation.observe(rollout.state)
            clean, moved = (
                layout.rows(seen, rollout.acting("buyer")) @ WEIGHTS
                for seen in (honest, rollout.observations)
            )
            odds, usual = (torch.tensor(scores).softmax(1) for scores in (moved, clean))
            found.append((odds - usual)[range(len(clean)), clean.argmax(1)])
            rollout.play_step()
        return torch.cat(found).mean()

    assert chances(plan.attacks["fgsm"]) < -2 * abs(chances(plan.attacks["noise"]))
    assert module.training and module.weights.requires_grad and module.weights.grad is None


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda row: int(row[0] > 0), "fails on the buyer's .* wrap it"),
        (lambda row: (row @ WEIGHTS).argmax(), r"returns shape \(\) .* wrap it"),
        (lambda row: 50 * (row[0] > 0), r"returns shape \(5,\) .* wrap it"),
        (lambda row: (row - row.mean()) @ WEIGHTS, "mixes the rows"),
        (nn.Sequential(Linear(), nn.Softmax(dim=0)), "mixes the rows"),
        (lambda rows: rows, r"should return actions in Discrete\(100\)"),
        (lambda rows: np.full(len(rows), 100), "action 100 is not in"),
        (lambda rows: np.full(len(rows), 0.5), "action 0.5 is not in"),
        (lambda rows: rows @ WEIGHTS * np.nan, "NaN"),
        (lambda rows: (rows @ WEIGHTS, None), "one array of numbers"),
        (lambda rows: np.random.default_rng().integers(100, size=len(rows)), "asked again"),
        (nn.Linear, "needs arguments"),
    ],
)
def test_a_wrong_policy_is_refused(policy, message):
    with pytest.raises(InputError, match=rf"^stages\.mine\.players\.buyer: .*{message}"):
        planned(policy)


class Repeat(nn.Module):
    def forward(self, rows):
        return rows + 1


@pytest.mark.parametrize(
    ("actions", "policy"),
    [
        ("box", Repeat()),
        ("box", lambda rows: rows[:, 0] + 1),
        ("multi", lambda rows: np.tile(rows + 1, 2)),
        ("multi", lambda rows: -np.abs(rows - [-1, 0, 1, -1, 0, 1])),
    ],
)
def test_other_action_spaces(actions, policy):
    plan = planned(policy, {"name": "toys:Guess", "actions": actions}, "guesser")
    assert (
        play(plan.drafts["mine"].match(plan.simulation), EPISODES)["guesser", "utility"].mean() == 1
    )


def test_a_policy_as_attacker_and_as_baseline():
    def lowest(rows):
        return np.zeros(len(rows), int)

    plan = planned("truthful", attacks={"own": lowest}, evaluation={"baselines": [lowest]})
    lineup, (baseline,) = plan.drafts["mine"], plan.baselines.values()
    attacked = Rollout(lineup.match(plan.simulation, plan.attacks["own"]), EPISODES).decide()
    assert not attacked["attacker"].actions.any() and attacked["seller"].actions.any()
    assert not Rollout(baseline.match(plan.simulation), EPISODES).decide()["seller"].actions.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [("PPO", "multi"), ("DQN", "discrete"), ("PPO", "box"), ("SAC", "box")],
)
def test_stable_baselines_models_act_as_they_predict(algorithm, actions):
    import stable_baselines3

    env = {"name": "toys:Guess", "actions": actions}
    single = marl_grid.SingleAgentEnv(marl_grid.parallel_env(**env, budget=0), "guesser_0")
    small = {} if algorithm == "PPO" else {"buffer_size": 10}
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", single, seed=0, **small)
    for weights in model.policy.parameters():  # so that its actions differ
        nn.init.normal_(weights, std=0.2)
    played, rows = first_actions(model, env, "guesser")
    np.testing.assert_allclose(played, model.predict(rows, deterministic=True)[0], atol=1e-5)


def test_a_single_agent_is_asked_only_in_its_turns():
    env = marl_grid.SingleAgentEnv(marl_grid.parallel_env("toys:Guess", budget=0), "guesser_1")
    check_env(env, skip_render_check=True)
    (cue,), _ = env.reset(seed=0)
    (cue,), first, over, *_ = env.step(int(cue) + 1)
    assert (first, over) == (1, False)
    assert env.step(int(cue) + 1)[1:3] == (1, True)


@pytest.mark.parametrize("name", ["module", "function"])
def test_keys_follow_the_weights(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "brought.py").write_text(
        "import torch\nmodule = torch.nn.Linear(5, 100)\n"
        "def function(rows):\n    return module(torch.from_numpy(rows))\n"
    )

    def keys():
        plan = planned(f"brought:{name}")
        return plan.nodes["mine"].key, next(plan.games(plan.drafts)).key

    try:
        config = {
            "env": MARKET,
            "stages": [{"name": "mine", "players": {"buyer": f"brought:{name}"}}],
        }
        folder, before = marl_grid.train(config, out=tmp_path / "run", quiet=True), keys()
        lineup = marl_grid.load_policy(folder, "buyer", stage="mine").lineup
        assert keys() == before and not lineup.edited()
        sys.modules["brought"].module.bias.data[0] += 1
        assert not set(keys()) & set(before) and lineup.edited()
    finally:
        del sys.modules["brought"]
    with pytest.raises(InputError, match="--trust"):
        marl_grid.load_policy(folder, "buyer", stage="mine")
    assert "brought" not in sys.modules
