"""Work with equal keys is done once, and results don't depend on where or when it was done."""

import shutil
import sys
from types import ModuleType

import pandas as pd
import pytest
from toys import write_config

import marl_grid
from marl_grid.core.keys import code_digest
from marl_grid.evaluation.games import Game

pytestmark = pytest.mark.slow
ALONE = ["parallel=1"]  # so that the games are played where they can be counted


@pytest.fixture
def played(monkeypatch):
    games, play = [], Game.play
    monkeypatch.setattr(Game, "play", lambda game, known: games.append(game) or play(game, known))
    return games


@pytest.fixture
def run(smoke, tmp_path):
    return shutil.copytree(smoke.folder, tmp_path / "run")


def test_one_core_gives_what_all_give(smoke, command, tmp_path):
    assert command("run", "market-smoke", "--out", ".").returncode == 0
    assert len({(run / "results.csv").read_bytes() for run in (smoke.folder, tmp_path)}) == 1


def test_one_more_attack_or_defense_costs_only_its_own_games(run, smoke, played):
    more = [*ALONE, "attacks.small={name: constant_order, size: 0.2}"]
    evaluated = marl_grid.evaluate(run, more, quiet=True)
    assert {game.attack for game in played} == {"small"}
    played.clear()
    resumed = marl_grid.resume(
        run, [*more, "stages.bound={base: victims, filters: [plausibility]}"]
    )
    assert {game.defense for game in played} == {"bound"}
    assert set(resumed.verdict.defense) == {*smoke.verdict.defense, "bound"}
    rest = resumed.table.query("defense != 'bound'").reset_index(drop=True)
    pd.testing.assert_frame_equal(rest, evaluated.table)


def test_a_stopped_evaluation_goes_on_and_a_damaged_game_is_played_again(run, smoke, played):
    shutil.rmtree(run / "games")  # it may hold other evaluations' games too
    marl_grid.evaluate(run, ALONE, quiet=True)
    played.clear()
    first, second, third, other, *_ = sorted((run / "games").iterdir())
    first.unlink()
    second.write_bytes(second.read_bytes()[:-9] + bytes(9))
    shutil.copy(other, third)
    assert marl_grid.evaluate(run, ALONE, quiet=True).table.equals(smoke.table)
    assert sorted(game.key for game in played) == [first.name, second.name, third.name]


def test_trials_share_equal_stages_and_scripts_play_once(tmp_path, played):
    tiny = {"algorithm": {"name": "ppo", "batch": 200}, "steps": 400}
    config = write_config(
        tmp_path,
        seed=[0, 1],
        sweep={"grid": {"stages.thief.algorithm.lr": [0.001, 0.01]}},
        env={"name": "market", "buyers": 3, "sellers": 3},
        stages=[
            {"name": "victims", "learn": {"buyer": None}, **tiny},
            {"name": "thief", "base": "victims", "learn": {"attacker": None}, **tiny},
        ],
        evaluation={"episodes": 4, "baselines": ["truthful"]},
    )
    run = marl_grid.run(config, ALONE, out=tmp_path / "run", quiet=True).folder
    tasks = pd.read_csv(run / "timings.csv").task.value_counts()
    assert (tasks["victims"], tasks["thief"]) == (2, 4)
    assert [game.defense for game in played if game.attack == "none"].count("none") == 2
    assert [game.defense for game in played].count("script:truthful") == 1
    assert set(pd.read_csv(run / "progress.csv").query("stage == 'victims'").trial) == {0, 1, 2, 3}
    longer = marl_grid.resume(run, ["stages.victims.steps=600"], quiet=True)
    assert longer.table.trial.nunique() == 4


def test_a_notebooks_filter_changes_with_the_helpers_and_constants_that_it_reads(monkeypatch):
    monkeypatch.setitem(sys.modules, "cells", cells := ModuleType("cells"))
    digests = []
    for cell in (
        "LIMIT = 1\ndef cut(x): return min(x, LIMIT)\nclass Mine:\n  def f(s, x): return cut(x)",
        "other = 5",
        "LIMIT = 2",
        "def cut(x): return -x",
    ):
        exec(cell, vars(cells))
        digests.append(code_digest("cells:Mine"))
    assert digests[0] == digests[1] and len(set(digests)) == 3
