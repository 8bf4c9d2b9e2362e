import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import SMALL, Echo, Steered, always, weights
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, ResumeCallback, load_source
from sb3_pool_explore.envs import DiscreteActions
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.sampling import draw
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.runs.spec import RunSpec, resolved


class Menu(gym.Env):
    """The reward is the action, but only those on the menu may be taken. It is the observation."""

    def __init__(self, as_dict=False):
        menu, self.action_space, self.as_dict = spaces.Box(0, 1, (4,)), spaces.Discrete(4), as_dict
        self.observation_space = spaces.Dict(menu=menu) if as_dict else menu

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._new_menu(), {}

    def _new_menu(self):
        self.menu = self.np_random.permutation(np.float32([1, 1, 0, 0]))
        return {"menu": self.menu} if self.as_dict else self.menu

    def action_masks(self):
        return self.menu.astype(np.int8)

    def step(self, action):
        assert self.menu[action]
        return self._new_menu(), float(action), self.np_random.random() < 0.1, False, {}


gym.register("Menu-v0", Menu, max_episode_steps=7)
MENUS = np.float32([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [0, 1, 1, 0]])


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_no_player_takes_a_forbidden_action(algorithm, device):
    pool = [always(3), DQN("MlpPolicy", Menu(), **SMALL), MaskablePPO("MlpPolicy", Menu()), "uniform"]
    env = make_vec_env("Menu-v0", 2)
    model = algorithm("MlpPolicy", env, source_models=pool, advantage_learning=0.5, device=device, **SMALL).learn(400)
    assert all(row.steps for row in model.pool_summary())
    assert np.isfinite(weights(model)).all()
    for deterministic in (False, True):
        evaluate_policy(model, env, 4, deterministic)
    assert len(Evaluator("Menu-v0", {}, 0, 4)(model)) == 4


def test_targets_count_only_allowed_actions_and_the_network_learns_the_mask():
    settings = {"gamma": 0.5, "learning_rate": 3e-3, "target_update_interval": 100, "batch_size": 64, "train_freq": 2}
    model = DoubleDQN("MlpPolicy", "Menu-v0", exploration_final_eps=1, **SMALL | settings).learn(2000)
    best = [1, 2, 3, 2]
    assert model.predict(MENUS, deterministic=True)[0].tolist() == best
    future = 0.45 * (14 / 6) / (1 - 0.45)  # the best of two actions is worth 14/6 on average
    assert model.q_net(th.tensor(MENUS)).detach()[range(4), best].numpy() == pytest.approx(
        np.add(best, future), abs=0.35
    )


@given(st.integers(1, 3), st.sampled_from([1, 3]), st.booleans(), st.sampled_from([30, 1000]))
def test_each_sample_has_the_masks_of_its_two_observations(n_envs, n_steps, as_dict, size):
    env = make_vec_env("Menu-v0", n_envs, env_kwargs={"as_dict": as_dict})
    policy, n_steps = ("MultiInputPolicy", 1) if as_dict else ("MlpPolicy", n_steps)
    model = DoubleDQN(policy, env, buffer_size=size, n_steps=n_steps, learning_starts=1000, seed=0).learn(100)
    samples, forbidden = draw(model.replay_buffer, 200, None, None, masked=True)
    before, after = (one["menu"] if as_dict else one for one in (samples.observations, samples.next_observations))
    goes_on = samples.dones[:, 0] == 0
    assert th.equal(forbidden[:, 0], before == 0)
    assert th.equal(forbidden[goes_on, 1], after[goes_on] == 0)


def test_a_maskable_ppo_file_plays_as_it_does_with_its_mask():
    model = MaskablePPO("MlpPolicy", Menu(), seed=0)
    model.save("ppo")
    actions, _ = load_source("ppo", Menu()).predict(MENUS, action_masks=MENUS)
    assert actions.tolist() == model.predict(MENUS, deterministic=True, action_masks=MENUS)[0].tolist()
    assert actions.tolist() != model.predict(MENUS, deterministic=True)[0].tolist()


def test_masks_come_back_with_the_replay():
    def train(folder, steps):
        return DoubleDQN("MlpPolicy", "Menu-v0", exploration_steps=50, **SMALL).learn(steps, ResumeCallback(folder))

    train("twice", 100)
    assert np.array_equal(weights(train("twice", 200)), weights(train("once", 200)))


def test_a_combination_is_allowed_if_each_of_its_entries_is():
    env = ActionMasker(Steered(spaces.MultiDiscrete([2, 3], start=[5, 0])), lambda _: [0, 1, 1, 0, 1])
    wrapped = DiscreteActions(env)
    assert [wrapped.action(one).tolist() for one in np.flatnonzero(wrapped.action_masks())] == [[6, 0], [6, 2]]


class OwnBuffer(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("mask", "settings", "message"),
    [
        ([1, 1], {}, "one entry for each action"),
        ([0, 0, 0], {}, "allows nothing"),
        ([1, 1, 1], {"replay_buffer_class": OwnBuffer}, "OwnBuffer cannot keep"),
    ],
)
def test_masks_that_cannot_be_obeyed_are_refused(mask, settings, message):
    with pytest.raises(InputError, match=message):
        DoubleDQN("MlpPolicy", ActionMasker(Echo(), lambda _: mask), **SMALL | settings).learn(10)


def test_a_studys_ppo_obeys_the_masks(tmp_path):
    settings = resolved("ppo", "Menu-v0", None, {"n_timesteps": 64, "n_steps": 64})
    Run(RunSpec(env_id="Menu-v0", algo="ppo", settings=settings, seed=0, evaluations=1, eval_episodes=2)).execute(
        tmp_path
    )
    assert MaskablePPO.load(tmp_path / "Menu-v0").num_timesteps == 64
