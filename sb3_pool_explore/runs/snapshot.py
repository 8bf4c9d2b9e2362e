"""A model between two rollouts, as plain state. It may be one of ours, or SB3's DQN, QRDQN or PPO."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.envs.episodes import env_state, load_env_state
from sb3_pool_explore.envs.inspection import env_name
from sb3_pool_explore.learning.learner import load_policy_state, policy_state
from sb3_pool_explore.learning.replay import cut_episodes, replay_of
from sb3_pool_explore.system.state import State

COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_episode_num", "_first_run_steps")
_SCHEDULES = ("_current_progress_remaining", "exploration_rate")
_IN_EPISODES = ("_last_obs", "_last_original_obs", "_last_episode_starts", "_holds")


def identity(model: BaseAlgorithm) -> State:
    """What must be the same in a model that takes the state."""
    assert model.env is not None
    return {
        "algorithm": type(model).__name__,
        "env": env_name(model.env),
        "seed": model.seed,
        "number of envs": model.n_envs,
        "buffer_size": getattr(model, "buffer_size", None),
        "kind of replay": type(replay_of(model)).__name__,
        "network": [tuple(parameter.shape) for parameter in model.policy.parameters()],
    }


def model_state(model: BaseAlgorithm, with_episodes: bool) -> State:
    """All but the replay.

    :param with_episodes: Whether the envs are where the model last saw them, so that their episodes can go on.
    """
    assert model.env is not None
    return {
        "attributes": {name: getattr(model, name) for name in (*COUNTERS, *_SCHEDULES) if hasattr(model, name)},
        "observations": {name: getattr(model, name) for name in _IN_EPISODES if hasattr(model, name)},
        "games": [{key: game[key] for key in "rlt" if key in game} for game in model.ep_info_buffer or ()],
        "successes": model.ep_success_buffer,
        "learner": model.learner.state_dict() if isinstance(model, FastQLearning) else policy_state(model.policy),
        "pool": model.pool.state_dict() if isinstance(model, Pooled) else None,
        "env": env_state(model.env) | ({} if with_episodes else {"episodes": None}),
        "generators": _generator_states(model),
    }


def load_model_state(model: BaseAlgorithm, state: State) -> None:
    """For a model that is about to learn, and has its replay back."""
    assert model.env is not None and model.ep_info_buffer is not None and model.ep_success_buffer is not None
    vars(model).update({name: value for name, value in state["attributes"].items() if name in COUNTERS + _SCHEDULES})
    model._num_timesteps_at_start = model.num_timesteps
    model.ep_info_buffer.extend(state["games"])
    model.ep_success_buffer.extend(state["successes"])
    if isinstance(model, FastQLearning):
        model.learner.load_state_dict(state["learner"])
    else:
        load_policy_state(model.policy, state["learner"])
    if episodes_go_on := load_env_state(model.env, state["env"]):
        vars(model).update({name: value for name, value in state["observations"].items() if name in _IN_EPISODES})
    else:
        _restart_episodes(model)
    if isinstance(model, Pooled):
        model.pool.load_state_dict(state["pool"] | ({} if episodes_go_on else {"turns": None}), model.learner)
    _load_generator_states(model, state["generators"])


def _restart_episodes(model: BaseAlgorithm) -> None:
    assert model.env is not None
    if replay := replay_of(model):
        cut_episodes(replay)
    if model.seed is not None:  # or every resume would replay the run's first games
        model.env.seed((model.seed + model.num_timesteps) % 2**31)
    model._last_obs = model.env.reset()  # type: ignore[assignment]
    if normalizer := model.get_vec_normalize_env():
        model._last_original_obs = normalizer.get_original_obs()


@contextmanager
def generators_kept(model: BaseAlgorithm) -> Iterator[None]:
    """For work that must not change the course of training."""
    states = _generator_states(model)
    try:
        yield
    finally:
        _load_generator_states(model, states)


def _generator_states(model: BaseAlgorithm) -> State:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": th.get_rng_state(),
        "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
        "actions": model.action_space.np_random.bit_generator.state,
    }


def _load_generator_states(model: BaseAlgorithm, states: State) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    th.set_rng_state(states["torch"])
    if states["cuda"] is not None and model.device.type == "cuda":
        th.cuda.set_rng_state(states["cuda"], model.device)
    model.action_space.np_random.bit_generator.state = states["actions"]
