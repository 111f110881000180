import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import write_config

import marl_grid
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.storage import load_stage

pytestmark = pytest.mark.slow


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(smoke, tmp_path):
    def results(name, *overrides):
        marl_grid.run(smoke.folder / "config.yaml", overrides, out=tmp_path / name, quiet=True)
        return (tmp_path / name / "results.csv").read_bytes()

    assert results("same") == (smoke.folder / "results.csv").read_bytes()
    results("other", "seed=1")
    assert not pd.read_csv(tmp_path / "other/results.csv").value.equals(smoke.table.value)


def test_frozen_players_stay_frozen(smoke):
    victims, later = (load_stage(smoke.folder, name) for name in ("victims", "rigger"))
    assert fingerprint(victims) != fingerprint(later)
    del later.players["attacker"]
    assert fingerprint(victims) == fingerprint(later)


def test_a_new_defense_trains_only_itself_and_its_attacker(smoke, tmp_path):
    stages = [
        {"name": "traders", "run": str(smoke.folder), "run_stage": "victims"},
        {"name": "blind", "base": "traders", "filters": ["toys:Blindfold"]},
        {
            "name": "liar",
            "base": "blind",
            "learn": {"attacker": {"menu": "lie"}},
            "algorithm": "dqn",
            "steps": 100,
        },
    ]
    env = {"name": "market", "buyers": 4, "sellers": 4}
    config = write_config(
        tmp_path, env=env, stages=stages, budgets=[5], evaluation={"episodes": 100}
    )
    result = marl_grid.run(config, out=tmp_path / "new", quiet=True)
    assert set(pd.read_csv(result.folder / "progress.csv").stage) == {"liar"}
    calm = "attack == 'none' and defense == 'none' and metric == 'welfare'"
    assert result.table.query(calm).value.item() == smoke.table.query(calm).value.item()
    assert result.table.query("defense == 'blind' and metric == 'damage'").value.abs().max() == 0

    both = marl_grid.evaluate(
        [smoke.folder, result.folder], ["evaluation.episodes=5"], out=tmp_path / "both", quiet=True
    ).table
    assert set(both.defense) == {"none", "defended", "robust", "blind@new", "script:truthful"}
    assert set(both.query("attack == 'liar@new' and adapted").defense) == {"blind@new"}


def test_tensorboard_has_each_role_over_agent_steps(smoke):
    progress = pd.read_csv(smoke.folder / "progress.csv").query("stage == 'rigger'")
    assert list(progress.columns[:4]) == ["stage", "iteration", "agent_steps", "seconds"]
    assert progress.agent_steps.iloc[-1] == 12_000
    board = EventAccumulator(str(smoke.folder / "tensorboard/rigger")).Reload()
    for tag in ("buyer/utility", "attacker/utility", "attacker/loss", "all/welfare", "all/price"):
        assert [event.step for event in board.Scalars(tag)] == progress.agent_steps.tolist()
        assert [event.value for event in board.Scalars(tag)] == pytest.approx(
            progress[tag].tolist(), rel=1e-4
        )
