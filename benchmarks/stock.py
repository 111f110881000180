"""Unmodified RLlib on the PettingZoo view, set up to do the work of one of our stages.

Everything that costs it time without being part of that work is switched off.
"""

import logging
import tempfile
from contextlib import contextmanager
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import torch
from gymnasium.spaces import MultiDiscrete
from pettingzoo.utils import BaseParallelWrapper
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

import marl_grid
from marl_grid.core.player import Decision, Player
from marl_grid.training.local_ray import local_ray


class Menus(BaseParallelWrapper):
    """Gives stock PPO the same factored actions that a menu gives ours."""

    def __init__(self, env, tables):
        super().__init__(env)
        self.tables = {agent: tables[role] for role, names in env.names.items() for agent in names}
        self.spaces = {agent: MultiDiscrete(table.shape) for agent, table in self.tables.items()}

    def action_space(self, agent):
        return self.spaces[agent]

    def step(self, actions):
        return self.env.step({agent: self.tables[agent][tuple(a)] for agent, a in actions.items()})


class Learners(BaseParallelWrapper):
    """Shows RLlib only the roles that learn, what they read, and the steps in which they decide."""

    def __init__(self, env, scripts, layouts):
        super().__init__(env)
        self.scripts = scripts
        for role, layout in layouts.items():
            env._layouts[role] = layout
            env.observation_spaces |= dict.fromkeys(env.names[role], layout.space())
        self.roles = [role for role in env.names if role not in scripts]
        self.possible_agents = [agent for role in self.roles for agent in env.names[role]]

    @property
    def agents(self):
        return self.possible_agents if self.env.agents else []

    def reset(self, seed=None, options=None):
        seen, infos = self.env.reset(seed, options)
        while self._idle():
            seen, *_, infos = self._advance({})
        return self._own(seen), self._own(infos)

    def step(self, actions):
        seen, rewards, *rest = self._advance(actions)
        while self._idle():
            seen, later, *rest = self._advance({})
            rewards = {agent: rewards[agent] + later[agent] for agent in self.possible_agents}
        return tuple(map(self._own, (seen, rewards, *rest)))

    def _idle(self):
        return self.env.agents and not any(self.env.rollout.acting(r).any() for r in self.roles)

    def _advance(self, actions):
        play, actions = self.env.rollout, dict(actions)
        for role, script in self.scripts.items():
            chosen = script.act(play.observations, play.player_draws(role))[0]
            actions.update(zip(self.env.names[role], chosen, strict=True))
        return self.env.step(actions)

    def _own(self, by_agent):
        return {agent: by_agent[agent] for agent in self.possible_agents}


class StockPlayer(Player):
    """A stock module in our evaluation."""

    def __init__(self, algorithm, player):
        self.module, self.player = algorithm.get_module(player.role), player

    @torch.no_grad()
    def decide(self, observations, draws):
        shape = observations[f"{self.player.role}.acts"].shape
        features = torch.from_numpy(self.player.layout.read(observations, shape[1])).flatten(0, 1)
        out = self.module.forward_inference({"obs": features})
        if "actions" in out:
            actions = out["actions"].numpy()
        else:
            actions = self.player.decode(self.player.head.best(out["action_dist_inputs"]))
        return Decision(actions.reshape(shape), observations)


@contextmanager
def stock_algorithm(plan, envs):
    """`envs` is how many copies of the environment its runner steps together."""
    logging.disable(logging.WARNING)
    (setup,) = plan.setups.values()
    stage, method, simulation = plan.config.stages[0], setup.method, plan.simulation
    settings = dict(plan.config.env)
    name = settings.pop("name")
    tables = {role: setup.lineup().players[role].table for role in stage.learn}
    factored = all(table is not None for table in tables.values())

    players = setup.matches(setup.lineup())[0].players
    scripts = {role: player for role, player in players.items() if role not in stage.learn}
    layouts = {role: players[role].layout for role in stage.learn}

    def make(_):
        if name == "pettingzoo":  # as it is, without our view around it
            return ParallelPettingZooEnv(resolve_name(settings["path"])(**settings["args"]))
        env = marl_grid.parallel_env(name, budget=setup.recipe.budgets[-1], **settings)
        env = Menus(env, tables) if factored else env
        return ParallelPettingZooEnv(Learners(env, scripts, layouts) if scripts else env)

    agents = sum(simulation.roles[role].count for role in stage.learn)
    per_episode = sum(simulation.decisions(role) for role in stage.learn)
    round_steps = int(np.ceil(method.batch / per_episode)) * per_episode // agents
    total = stage.steps // agents
    lr = [[0, method.lr], [total, 0.0]] if method.anneal else method.lr
    network = next(iter(stage.learn.values())).network
    model = {"fcnet_hiddens": network["hidden"], "fcnet_activation": network["activation"]}
    if method.name == "ppo":
        config = PPOConfig().training(
            train_batch_size=round_steps,
            minibatch_size=method.minibatch,
            num_epochs=method.epochs,
            clip_param=method.clip,
            lambda_=method.gae_lambda,
            entropy_coeff=method.entropy,
            use_kl_loss=False,
            vf_clip_param=float("inf"),
        )
        model["vf_share_layers"] = False
    else:
        fading = np.linspace(0, 1, 21)
        span = method.epsilon_start - method.epsilon_end
        config = DQNConfig().training(
            train_batch_size_per_learner=method.minibatch,
            training_intensity=method.updates * method.minibatch / round_steps,
            replay_buffer_config={
                "type": "MultiAgentEpisodeReplayBuffer",
                "capacity": method.replay * len(stage.learn) // agents,
            },
            target_network_update_freq=max(1, method.target_every * round_steps // method.updates),
            epsilon=[
                [
                    int(share * total),
                    method.epsilon_end + span * np.exp(-share / method.epsilon_decay),
                ]
                for share in fading
            ],
            num_steps_sampled_before_learning_starts=0,
            dueling=False,
            td_error_loss_fn="mse",
        )
        config.env_runners(rollout_fragment_length=max(1, round_steps // envs))
        config.reporting(min_sample_timesteps_per_iteration=round_steps, min_time_s_per_iteration=0)
        model["head_fcnet_hiddens"] = []
    discounts = {role: learner.discount for role, learner in stage.learn.items()}
    config.environment(name, disable_env_checking=True)
    config.training(lr=lr, grad_clip=None, gamma=next(iter(discounts.values())))
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
    config.rl_module(model_config=DefaultModelConfig(**model))
    config.multi_agent(
        policies=set(stage.learn),
        policy_mapping_fn=lambda agent, *_, **__: agent.rsplit("_", 1)[0],
        algorithm_config_overrides_per_module={role: {"gamma": g} for role, g in discounts.items()},
    )
    config.experimental(_validate_config=False).framework(torch_skip_nan_gradients=True)
    config.reporting(log_gradients=False).debugging(seed=plan.config.seed[0], log_sys_usage=False)
    with (
        local_ray(1),
        tempfile.TemporaryDirectory() as logs,
        patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", logs),
    ):
        register_env(name, make)
        algorithm = config.build_algo()
        try:
            yield algorithm
        finally:
            algorithm.stop()


def counts(result):
    """Agent steps sampled so far, and rows that gradients were taken on."""
    sampled = sum(result["env_runners"]["num_agent_steps_sampled_lifetime"].values())
    return sampled, result["learners"]["__all_modules__"]["num_module_steps_trained_lifetime"]
