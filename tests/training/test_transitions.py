import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from marl_grid.training.dqn import Replay
from marl_grid.training.methods import DQN
from marl_grid.training.transitions import Transitions


def numbered(acting, rewards):
    """Transitions whose features are (step, episode, agent)."""
    steps = [
        {"features": np.insert(np.argwhere(mask), 0, step, axis=1), "choices": np.argwhere(mask)}
        for step, mask in enumerate(acting)
    ]
    return Transitions.from_steps(steps, acting, rewards)


@given(arrays(bool, (6, 2, 3), fill=st.nothing()))
def test_a_transition_runs_from_one_decision_to_the_next(acting):
    rewards = np.random.default_rng(0).random(acting.shape)
    joined = Transitions.join([numbered(acting, rewards)] * 2)
    features = joined.columns["features"]
    assert len(joined) == 2 * acting.sum()
    for row, (step, episode, agent) in enumerate(features):
        later = [t for t in range(step + 1, 6) if acting[t, episode, agent]]
        until = later[0] if later else 6
        assert np.isclose(joined.rewards[row], rewards[step:until, episode, agent].sum())
        if later:
            assert joined.following[row] > row
            assert features[joined.following[row]].tolist() == [until, episode, agent]
        else:
            assert joined.following[row] == -1


def test_replay_keeps_the_latest_transitions():
    replay, rng = Replay(DQN(replay=24, updates=4, minibatch=100), 0.5), np.random.default_rng(0)
    acting = np.ones((2, 2, 3), bool)
    for reward in (1, 2, 3):
        batch = replay(numbered(acting, np.full(acting.shape, float(reward))), None, rng)
    assert len(batch["rewards"]) == 400 and set(batch["rewards"]) == {2, 3}
    first = batch["features"][:, 0] == 0
    np.testing.assert_array_equal(batch["discounts"], 0.5 * first)
    np.testing.assert_array_equal(
        batch["next_features"][first], batch["features"][first] + [1, 0, 0]
    )


def test_a_time_limit_marks_the_last_row_of_each_agent_that_it_stopped():
    acting = np.array([[[1, 1, 0]], [[1, 0, 0]]], bool)
    steps = [{"features": np.zeros((count, 1))} for count in (2, 1)]
    whole = Transitions.from_steps(steps, acting, np.zeros(acting.shape))
    part = whole.truncate(acting, np.array([[True, False, True]]), np.array([[[7], [8], [9]]]))
    both = Transitions.join([part, part])
    assert (both.truncated.tolist(), both.bootstrap_features.tolist()) == ([2, 5], [[7], [7]])
