"""The user's spaces are obeyed, and an env's bad numbers go no further."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import SMALL, Echo, Watch, always, weights
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_pool_explore import DoubleDQN, PoolDQN
from sb3_pool_explore.errors import InputError


def test_actions_that_do_not_start_at_zero_are_refused_with_the_wrapper_to_use():
    env = Echo()
    env.action_space = spaces.Discrete(3, start=-1)
    with pytest.raises(InputError, match=r"TransformAction\(env, lambda action: action \+ -1, Discrete\(3\)\)"):
        DoubleDQN("MlpPolicy", env)


class Even(spaces.Discrete):
    def sample(self, *args, **kwargs):
        return self.np_random.choice([0, 2])


@pytest.mark.parametrize("sources", [None, "held:2", "uniform"])
def test_every_random_action_comes_from_the_spaces_own_sample(sources):
    env, watch = Echo(), Watch(lambda callback: int(callback.locals["actions"][0]))
    env.action_space = Even(3)
    PoolDQN("MlpPolicy", env, source_models=sources, exploration_final_eps=1.0, **SMALL).learn(300, watch)
    assert set(watch.seen) == {0, 2}


class Spoilt(gym.Wrapper):
    def __init__(self, part, step, value):
        super().__init__(Echo())
        self.part, self.countdown, self.value = part, step, value

    def step(self, action):
        outcome, self.countdown = list(self.env.step(action)), self.countdown - 1
        if self.countdown == 0:
            outcome[self.part] += self.value
        return tuple(outcome)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("part", "step", "value", "words"),
    [(1, 42, np.nan, "reward"), (0, 42, np.inf, "observation"), (0, 45, np.nan, "last observation of an episode")],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_number_stops_the_run_and_spoils_nothing(part, step, value, words, normalize):
    env = DummyVecEnv([Echo, lambda: Spoilt(part, step, value), Echo])
    model = PoolDQN("MlpPolicy", VecNormalize(env) if normalize else env, source_models=always(2), **SMALL)
    with pytest.raises(InputError, match=f"Env 1 gave NaN or infinity in its {words} at step {3 * step}"):
        model.learn(300)
    assert model._n_updates and np.isfinite(weights(model.learn(300, reset_num_timesteps=False))).all()
    assert all(np.isfinite(row.mean_return) for row in model.pool_summary())


def test_large_numbers_are_not_taken_for_infinite_ones():
    env = Echo(space=spaces.Box(1e30, 2e30, (4,)))
    assert DoubleDQN("MlpPolicy", env, learning_starts=100).learn(20).num_timesteps == 20


def test_a_loss_that_overflows_stops_the_run():
    env = gym.wrappers.TransformReward(Echo(), lambda reward: 1e30)
    with pytest.raises(InputError, match="diverged at step 52"):
        DoubleDQN("MlpPolicy", env, loss="squared", device="cpu", **SMALL).learn(100)
