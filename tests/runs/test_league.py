import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from toys import figure, rollout, screens, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.envs import make_simulation
from marl_grid.plan.config import Stage
from marl_grid.plan.loading import load_config
from marl_grid.plan.plan import Plan
from marl_grid.policies.catalog import make_attack
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.mixture import Mixture
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.storage import load_stage

pytestmark = pytest.mark.slow


def learner(role):
    method = {"name": "dqn", "batch": 2000, "updates": 40, "lr": 0.01, "epsilon_end": 1}
    network = {"hidden": []}
    return {
        "learn": {role: {"discount": 0, "network": network}},
        "algorithm": method,
        "steps": 12_000,
    }


def duel(folder, **changes):
    league = {"rounds": 4, "defenders": "first", "episodes": 10, **changes}
    league = {role: learner(role) for role in ("attacker", "defender")} | league
    stages = [{"name": "first", **learner("defender")}, {"name": "pool", "league": league}]
    return write_config(folder, env="toys:Duel", stages=stages, evaluation={"episodes": 4000})


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("league")
    return marl_grid.run(duel(folder), out=folder / "run", quiet=True)


def test_the_league_finds_the_equilibrium_and_loads_like_any_policy(played):
    mixture = load_stage(played.folder, "pool").players["defender"]
    moves = [
        member.players["defender"].best(np.zeros((1, 1), np.float32)) for member in mixture.members
    ]
    found = np.bincount(np.ravel(moves), mixture.shares, 3)
    np.testing.assert_allclose(found, np.array([1, 10, 5]) / 16, atol=1e-6)

    policy = marl_grid.load_policy(played.folder, "defender", stage="pool")
    env, chosen = marl_grid.parallel_env("toys:Duel", budget=1), []
    for seed in range(600):
        env.reset(seed=seed)
        chosen.append(policy.act(env)["defender_0"])
    np.testing.assert_allclose(np.bincount(chosen) / 600, found, atol=0.06)


def test_a_new_attacker_gains_nothing_in_the_end(played):
    rounds = json.loads((played.folder / "policies/0/pool/league.json").read_text())
    assert len(rounds) == 5 and rounds[0]["gain_percent"][0] > 10
    assert rounds[-1]["gain_percent"][0] == pytest.approx(0, abs=1e-4)
    assert pd.read_csv(played.folder / "policies/0/pool/payoffs.csv", index_col=0).shape == (5, 6)
    assert set(played.table.defense) == {"none", "pool"}
    worst = figure(played.table, attack="worst", defense="pool", role="defender", metric="damage")
    assert worst.low < 0.01
    assert "lower bound on exploitability" in (played.folder / "report.html").read_text()
    assert played.findings[0].startswith(
        "Ranked by their worst case, best first, with its damage: pool"
    )


def test_it_resumes_in_the_middle(played, tmp_path):
    out = shutil.copytree(played.folder, tmp_path / "run")
    for kind in ("policies", "checkpoints"):
        for name in ("defender-3", "attacker-4", "defender-4", "attacker"):
            shutil.rmtree(out / kind / "0" / f"pool-{name}")
    shutil.rmtree(out / "policies/0/pool")
    assert marl_grid.resume(out, quiet=True).table.equals(played.table)


def test_alternating_training_ends_with_its_last_defender(tmp_path):
    out = marl_grid.train(duel(tmp_path, rounds=2, opponents="latest"), out=tmp_path / "run")
    rounds = json.loads((out / "policies/0/pool/league.json").read_text())
    assert [row["defense"] for row in rounds] == [
        {name: 1} for name in ("first", "pool-defender-1", "pool-defender-2")
    ]


def test_a_mixture_plays_each_episode_as_one_member_with_its_filters(smoke):
    members = [load_stage(smoke.folder, name) for name in ("victims", "defended")]
    simulation, rigger = make_simulation(members[0].env), load_stage(smoke.folder, "rigger")
    mixed = Lineup.mixed(Mixture(members, np.array([0.3, 0.7])), members[0].env)
    plays = [
        rollout(one.match(simulation, rigger.players["attacker"])) for one in (mixed, *members)
    ]
    own, first, second = (play.finish()["buyer", "utility"].total for play in plays)
    assert (first != second).any()
    np.testing.assert_allclose(own, np.where(plays[0].sent["mixture_draw"] < 0.3, first, second))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"defenders": ["frist"]}, "league.defenders: no earlier stage 'frist'"),
        ({"attacker": learner("defender")}, "must only learn the role 'attacker'"),
        ({"defender": learner("defender") | {"stpes": 1}}, "league.defender.stpes: unknown key"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        marl_grid.train(duel(tmp_path, **changes), out=tmp_path / "run")


@pytest.mark.parametrize("attack", ["search", "pgd"])
def test_nested_mixtures_of_smoothed_members_are_played_and_attacked_as_those(smoke, attack):
    plain = load_stage(smoke.folder, "victims")
    simulation = make_simulation(plain.env)
    members = [
        replace(
            plain, filters=screens(simulation, "plausibility", {"name": "smoothing", "copies": n})
        )
        for n in (2, 3)
    ]
    inner = Lineup.mixed(Mixture(members), plain.env)
    outer = Lineup.mixed(Mixture([inner, plain]), plain.env)
    attack = make_attack({"name": attack, "samples": 1}, simulation, "")
    plays = [rollout(one.match(simulation, attack), 30) for one in (outer, plain)]
    own, bare = (play.finish() for play in plays)
    lot, key = plays[0].sent["mixture_draw"], ("buyer", "utility")
    np.testing.assert_allclose(own[key].total[lot >= 0.5], bare[key].total[lot >= 0.5])
    assert ((own["buyer", "recall"].total > 0) == (lot < 0.5)).all()


def test_a_league_keeps_its_name_where_it_ends_on_an_earlier_defense(tmp_path):
    config = duel(tmp_path, rounds=1, defender=None)
    table = marl_grid.run(config, out=tmp_path / "run", quiet=True).table
    adapted = set(table[table.adapted][["attack", "defense"]].itertuples(index=False))
    assert adapted == {("pool-attacker-1", "none"), ("pool-attacker", "pool")}


def test_a_stage_may_take_one_league_from_two_stages(tmp_path):
    config = load_config(duel(tmp_path, rounds=1))
    both = Stage(name="both", base="pool", players={"defender": {"name": "pool-attacker"}})
    plan = Plan(config.model_copy(update={"stages": [*config.stages, both]}))
    assert fingerprint(plan.drafts["both"]) == fingerprint(plan.drafts["pool"])
