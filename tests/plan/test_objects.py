"""In Python, classes and objects stand wherever a config has a component's name."""

import numpy as np
import pytest
import torch
from toys import Blindfold, Guess, GuessSettings

import marl_grid
from marl_grid import Config, Filter, Filtered, InputError
from marl_grid.attacks.gradients import PGD
from marl_grid.core import objects
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.networks.architectures import MLP
from marl_grid.plan.loading import load_config
from marl_grid.plan.plan import Plan
from marl_grid.runs import resources
from marl_grid.training import pools
from marl_grid.training.methods import PPO

MARKET = {"name": "market", "buyers": 3, "sellers": 3}


def shifting(by=0.0, weight=None):
    class Shift(Filter):
        owner = "guesser"
        scale: float = 1
        _by: float = 0

        def fit(self, simulation, examples, seed):
            return {"more": np.zeros(1)}

        def __call__(self, observations, state, draws):
            cue = self.scale * observations["cue"] + self._by + self.weights["more"]
            return Filtered({"cue": cue})

    shift = Shift()
    shift._by = by
    if weight is not None:
        shift.load({"more": np.full(1, weight)})
    return shift


def guessing(*filters, **further):
    first = {"name": "mine", "players": {"guesser": lambda rows: (rows + 1).clip(0, 2)}}
    stages = [{"name": f"f{n}", "base": "mine", "filters": [f]} for n, f in enumerate(filters)]
    return {"env": Guess, "stages": [first, *stages], **further}


def cue_shift(folder, stage):
    lineup = marl_grid.load_policy(folder, "guesser", stage=stage).lineup
    rollout = Rollout(lineup.match(Guess(GuessSettings())), Episodes(0, "test", np.arange(2)))
    return set((rollout.observations["cue"] - rollout.sent["cue"]).ravel())


def test_instances_keep_their_state_and_other_processes_say_what_they_lack(tmp_path, monkeypatch):
    private = shifting(by=1.0)
    config = Config(**guessing(private, shifting(weight=2.0), shifting()))
    private._by = 5.0  # too late
    folder = marl_grid.train(config, out=tmp_path / "run", quiet=True)
    assert [cue_shift(folder, f"f{n}") for n in range(3)] == [{1}, {2}, {0}]
    marl_grid.resume(folder, quiet=True)
    assert not (folder / "superseded").exists()
    with pytest.raises(InputError, match=r"f0\.filters\.0\.scale: can't be set"):
        Plan(load_config(config, ["stages.f0.filters.0.scale=2"]))
    monkeypatch.setattr(objects, "_held", {})
    for reopen in (marl_grid.resume, marl_grid.evaluate):
        with pytest.raises(InputError, match="needs the Python object 'lambda'"):
            reopen(folder, trust=True)


def test_what_can_be_imported_is_saved_by_its_path():
    learn = {"buyer": {"network": MLP(hidden=[3])}}
    stage = {"name": "a", "filters": [Blindfold(), Blindfold], "learn": learn, "steps": 1}
    tree = {"env": MARKET, "stages": [stage | {"algorithm": PPO(lr=0.5)}]}
    plan = Plan(load_config(tree | {"attacks": {"own": {"name": PGD, "steps": 3}}}))
    setup = plan.setups["a"]
    assert [screen.name for screen in setup.filters] == ["toys:Blindfold"] * 2
    assert setup.learners["buyer"].architecture == MLP(hidden=[3])
    assert (setup.method.lr, plan.attacks["own"].steps) == (0.5, 3)
    assert Blindfold().is_users and not PGD(surface="lie").is_users


def test_an_environment_may_be_an_instance():
    env = Guess(GuessSettings(actions="box"))
    assert load_config(guessing(env=env)).env == {"name": "toys:Guess", "actions": "box"}
    env.horizon = 6
    simulation = Plan(load_config(guessing(env=env))).simulation
    assert (simulation.horizon, simulation.settings.actions) == (6, "box")


def test_equal_objects_have_equal_keys():
    def key(screen):
        return Plan(load_config(guessing(screen))).nodes["f0"].key

    assert key(shifting(by=1.0)) == key(shifting(by=1.0))
    assert (
        len({key(s) for s in (shifting(), shifting(1.0), shifting(2.0), shifting(1.0, 1.0))}) == 4
    )


@pytest.mark.slow
@pytest.mark.parametrize("forks", [True, False])
def test_objects_reach_workers(forks, tmp_path, monkeypatch):
    """Also the weights of an imported policy, which a new Python would draw anew."""
    if forks and not pools.can_fork():
        pytest.skip("this process has had Ray")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"drawn{forks}.py").write_text(
        "import torch\nnet = torch.nn.Linear(1, 3)\n"
        "def policy(rows):\n    return net(torch.from_numpy(rows))\n"
    )
    drawn = __import__(f"drawn{forks}")
    drawn.net.load_state_dict({"weight": torch.tensor([[-9.0], [0], [9]]), "bias": torch.eye(3)[1]})
    config = guessing(shifting(by=9.0), evaluation={"episodes": 50, "baselines": [drawn.policy]})
    monkeypatch.setattr(pools, "can_fork", lambda: forks)
    monkeypatch.setattr(resources, "InProcess", lambda work, threads: pools.Processes(work, 1))
    monkeypatch.setattr("marl_grid.runs.evaluate.write_report", lambda *_: None)
    table = marl_grid.run(config, ["parallel=1"], out=tmp_path / "run", quiet=True).table
    utility = table[table.metric == "utility"].groupby("defense")["value"].first()
    assert utility["none"] == utility[f"script:drawn{forks}:policy"] == 1 > 0.5 > utility["f0"]
