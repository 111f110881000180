"""Our losses and advantages, against RLlib's own on the same batch and weights."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from toys import scripted

from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.algorithm import build_algorithm
from marl_grid.training.job import Job
from marl_grid.training.methods import DQN, PPO

pytestmark = pytest.mark.slow
STOCK = "default_policy"


def ours(method, charges):
    """An algorithm for buyers who come and go, and a round of their transitions."""
    simulation = make_simulation({"name": "market", "charging": charges})
    lineup = scripted(simulation)
    lineup.players["buyer"] = NetworkPlayer.untrained(simulation, "buyer", MLP(), None, 0)
    algorithm = build_algorithm(Job([lineup.match(simulation)], {"buyer": 0.9}, method, 1, [0], 0))
    return algorithm, algorithm.sample(0.0).transitions["buyer"]


def stock_learner(config, **model):
    spaces = {"observation_space": Box(-np.inf, np.inf, (6,)), "action_space": Discrete(100)}
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="relu", **model)
    config = config.environment(**spaces).rl_module(model_config=model)
    pair = tuple(spaces.values())
    return config.build_learner(spaces={"__env__": pair, STOCK: pair})


def parameters(*parts):
    return [parameter for part in parts for parameter in part.parameters()]


def like(theirs, own):
    """Our input layer holds its weights transposed."""
    return own if own.shape == theirs.shape else own.T


@torch.no_grad()
def copy(sources, targets):
    for source, target in zip(sources, targets, strict=True):
        target.copy_(like(target, source))


def assert_same_loss_and_gradients(algorithm, columns, stock, batch, own, theirs):
    learner = algorithm.learner_group._learner
    tensors = {name: torch.as_tensor(column) for name, column in columns.items()}
    loss = learner.compute_loss_for_module(
        module_id="buyer",
        config=None,
        batch=tensors,
        fwd_out=learner.module["buyer"].forward_train(tensors),
    )
    expected = stock.compute_losses(fwd_out=stock.module.forward_train(batch), batch=batch)[STOCK]
    torch.testing.assert_close(loss, expected)
    gradients = torch.autograd.grad(loss, own), torch.autograd.grad(expected, theirs)
    for gradient, reference in zip(*gradients, strict=True):
        torch.testing.assert_close(like(reference, gradient), reference)


def test_ppo(charges):
    method = PPO(batch=2000, clip=0.1, entropy=0.03, gae_lambda=0.8, value_weight=0.7)
    algorithm, fresh = ours(method, charges)
    module = algorithm.learner_group._learner.module["buyer"]
    config = PPOConfig().training(
        gamma=0.9,
        lambda_=0.8,
        clip_param=0.1,
        entropy_coeff=0.03,
        vf_loss_coeff=0.7,
        use_kl_loss=False,
        vf_clip_param=np.inf,
    )
    stock = stock_learner(config, vf_share_layers=False)
    twin = stock.module[STOCK]
    own = parameters(module.network, module.critic)
    theirs = parameters(twin.encoder.actor_encoder, twin.pi, twin.encoder.critic_encoder, twin.vf)
    copy(own, theirs)
    columns = algorithm.learner_group._learner.builders["buyer"](fresh, module, None)

    features, order, episodes = fresh.columns["features"], [], []
    for first in np.setdiff1d(np.arange(len(fresh)), fresh.following):
        rows = [first]
        while fresh.following[rows[-1]] >= 0:
            rows.append(fresh.following[rows[-1]])
        order += rows
        recorded = {
            "action_logp": list(fresh.columns["log_prob"][rows]),
            "action_dist_inputs": list(
                module.network(torch.tensor(features[rows])).detach().numpy()
            ),
        }
        episode = SingleAgentEpisode(
            observations=list(features[[*rows, rows[-1]]]),
            actions=list(fresh.columns["choices"][rows, 0]),
            rewards=list(fresh.rewards[rows]),
            extra_model_outputs=recorded,
            terminated=True,
            len_lookback_buffer=0,
        )
        episodes.append(episode.to_numpy())
    batch = stock._learner_connector(
        rl_module=stock.module, batch={}, episodes=episodes, shared_data={}
    )
    real = batch[STOCK]["loss_mask"]
    np.testing.assert_allclose(
        batch[STOCK]["value_targets"][real], columns["value_targets"][order], atol=1e-5
    )
    # RLlib standardizes over its padding rows too, which shifts and scales all advantages alike.
    advantages = batch[STOCK]["advantages"]
    advantages[real] = (advantages[real] - advantages[real].mean()) / advantages[real].std(
        correction=0
    )
    np.testing.assert_allclose(advantages[real], columns["advantages"][order], atol=1e-4)

    with torch.no_grad():  # move away from the sampling policy, so that clipping bites
        module.network[-1].weight.mul_(3)
    copy(own, theirs)
    assert_same_loss_and_gradients(algorithm, columns, stock, batch, own, theirs)
    algorithm.stop()


def test_double_dqn(charges):
    algorithm, fresh = ours(DQN(batch=2000, updates=1), charges)
    module = algorithm.learner_group._learner.module["buyer"]
    module.target.load_state_dict(MLP().seeded(module.player.layout, 100, seed=5).state_dict())
    config = DQNConfig().training(gamma=0.9, dueling=False, double_q=True, td_error_loss_fn="mse")
    stock = stock_learner(config, head_fcnet_hiddens=[])
    twin = stock.module[STOCK]
    own, theirs = parameters(module.network), parameters(twin.encoder, twin.af)
    copy(own, theirs)
    copy(parameters(module.target), parameters(twin._target_encoder, twin._target_af))
    columns = algorithm.learner_group._learner.builders["buyer"](
        fresh, module, np.random.default_rng(0)
    )
    columns["target_outputs"] = module.target(torch.tensor(columns["next_features"]))
    ended = columns["discounts"] == 0
    assert ended.mean() == pytest.approx(np.mean(fresh.following < 0), abs=0.05)
    batch = {
        "obs": columns["features"],
        "new_obs": columns["next_features"],
        "actions": columns["choices"][:, 0],
        "rewards": columns["rewards"],
        "terminateds": ended,
        "n_step": np.ones(len(ended), np.float32),
        "weights": np.ones(len(ended), np.float32),
    }
    batch = {STOCK: {name: torch.as_tensor(column) for name, column in batch.items()}}
    assert_same_loss_and_gradients(algorithm, columns, stock, batch, own, theirs)
    algorithm.stop()


def test_the_target_network_is_copied_on_schedule(charges):
    algorithm, fresh = ours(DQN(batch=2000, updates=4, minibatch=8, target_every=3), charges)
    learner, module = (
        algorithm.learner_group._learner,
        algorithm.learner_group._learner.module["buyer"],
    )
    columns = algorithm.learner_group._learner.builders["buyer"](
        fresh, module, np.random.default_rng(0)
    )
    columns = {name: torch.as_tensor(column) for name, column in columns.items()}
    last = module.network[-1]
    last.weight.data.zero_(), last.bias.data.zero_()
    module.target.load_state_dict(module.network.state_dict())
    seen = []
    for _ in range(2):
        for batch in learner.minibatches("buyer", columns, 0):
            seen.append(batch["target_outputs"].mean().item())
            last.bias.data += 1  # stands for a gradient step
    assert seen == [0, 0, 0, 3, 3, 3, 6, 6]
    algorithm.stop()
