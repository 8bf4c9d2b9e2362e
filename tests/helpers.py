"""Small envs, policies and file surgery that several test modules use."""

import io
import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ROOT = Path(__file__).parents[1]
SMALL = {"buffer_size": 2000, "learning_starts": 50, "batch_size": 8, "seed": 0}


class Echo(gym.Env):
    """The reward is the action, so a return tells who played. Observations are noise."""

    def __init__(self, length=5, n_actions=3, space=None):
        self.observation_space = space or spaces.Box(-1, 1, (4,), np.float32)
        self.action_space = spaces.Discrete(n_actions)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), float(action), self.t >= self.length, False, {}


class Steered(Echo):
    """Its actions are vectors, and it keeps the latest."""

    def __init__(self, actions=None):
        super().__init__()
        self.action_space = actions or spaces.Box(np.float32([-2, 0]), np.float32([2, 10]))

    def step(self, action):
        assert action in self.action_space
        self.latest = action
        return super().step(np.sum(action))


def images(channels=4, size=36):
    return spaces.Box(0, 255, (channels, size, size), np.uint8)


def always(action):
    def policy(observation):
        return action

    policy.__name__ = f"always_{action}"
    return policy


def balance(observation):
    """Scores 500 on CartPole."""
    return int(observation @ [0.1, 0.5, 5, 1] > 0)


def expert(env, policy="MlpPolicy", **policy_kwargs):
    """A DQN that takes action 1 or 2 by what it sees, each half of the time. That beats random play on Echo."""
    model = DQN(policy, env, policy_kwargs=policy_kwargs, device="cpu", **SMALL | {"seed": 1})
    model.observation_space.seed(0)
    values = model.q_net(th.as_tensor(np.array([model.observation_space.sample() for _ in range(200)]))).detach()
    model.q_net.q_net[-1].weight.data *= 100
    model.q_net.q_net[-1].bias.data *= 100
    model.q_net.q_net[-1].bias.data += th.tensor([-1000, 100 * (values[:, 2] - values[:, 1]).median(), 0])
    return model


class Watch(BaseCallback):
    """Keeps what a function makes of the callback at each step. It stops the run after `stop_after` calls."""

    def __init__(self, look=lambda callback: None, stop_after=None):
        super().__init__()
        self.look, self.stop_after, self.seen = look, stop_after, []

    def _on_step(self):
        self.seen.append(self.look(self))
        return self.n_calls != self.stop_after


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def weights(model):
    return model.policy.parameters_to_vector()


def rewrite(source, target, data=None, tensors=None):
    """Copy a model file, changing its JSON and its weights through the given functions."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if data:
        content = json.loads(members["data"])
        members["data"] = json.dumps(data(content) or content)
    if tensors:
        file = io.BytesIO()
        th.save(tensors(th.load(io.BytesIO(members["policy.pth"]))), file)
        members["policy.pth"] = file.getvalue()
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def lively(algorithm, env, policy="MlpPolicy", **kwargs):
    """An untrained model whose actions vary with what it sees."""
    kwargs |= {"buffer_size": 10} if issubclass(algorithm, DQN | QRDQN) else {}
    model = algorithm(
        policy.replace("Policy", "LstmPolicy") if algorithm is RecurrentPPO else policy, env, seed=0, **kwargs
    )
    for parameter in model.policy.parameters():
        centred = th.randn_like(parameter) * 2 / parameter[0].numel() ** 0.5
        parameter.data = (
            centred - centred.flatten(1).mean(1).view(-1, *[1] * (parameter.ndim - 1))
            if parameter.ndim > 1
            else 0 * centred
        )
    return model


def assert_plays_alike(source, model, source_env, model_env):
    """On twin envs, the source takes the actions that the model takes."""
    played = []
    for player, env in ((source, source_env), (model, model_env)):
        env.seed(0)
        played.append([])
        evaluate_policy(player, env, 8, callback=lambda local, _: played[-1].append(local["actions"][local["i"]]))
    assert played[0] == played[1]
    assert len(set(played[0])) > 1


def echoes(space=None):
    return make_vec_env(lambda: Echo(space=space, n_actions=6), 2)
