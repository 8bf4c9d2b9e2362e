"""Random actions that are held."""

from itertools import groupby

import numpy as np
import pytest
from gymnasium import spaces
from helpers import Echo, always
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import PoolDQN, PoolQRDQN, Strategy
from sb3_pool_explore.learning.exploration import no_holds, random_holds

IDLE = {"learning_starts": 10**6, "buffer_size": 3000, "held_exploration": True, "seed": 0}


def test_each_envs_epsilon_is_its_share_of_random_steps():
    np.random.seed(0)
    epsilons, space, holds = np.array([0, 0.1, 0.5, 1]), spaces.Discrete(3, seed=0), no_holds(400)
    greedy = np.array([random_holds(epsilons.repeat(100), space, holds)[1] for _ in range(2000)])
    assert 1 - greedy.reshape(-1, 4, 100).mean(axis=(0, 2)) == pytest.approx(epsilons, rel=0.05)


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
@pytest.mark.parametrize("is_held", [False, True])
def test_only_held_actions_come_in_long_runs(algorithm, is_held):
    model = algorithm("MlpPolicy", Echo(n_actions=50), **IDLE | {"held_exploration": is_held}).learn(3000)
    runs = [len(list(run)) for _, run in groupby(model.replay_buffer.actions.ravel())]
    assert (max(runs) > 30) == is_held
    assert np.median(runs) == 1


def test_a_hold_does_not_run_on_into_a_sources_episode():
    class ByTurns(Strategy):
        def choose(self, board, generator):
            return board.players[board.episodes % 2]

        def epsilons(self, board, scheduled, final):
            return 1, 0

    model = PoolDQN("MlpPolicy", Echo(10), source_models=always(2), strategy=ByTurns(), **IDLE).learn(1000)
    source = model.scoreboard.sources[0]
    assert source.episodes > 10 and source.mean_return == 20


def test_a_saved_model_holds_its_actions_on_another_number_of_envs():
    PoolDQN("MlpPolicy", Echo(), **IDLE).learn(20).save("model")
    model = PoolDQN.load("model", make_vec_env(lambda: Echo(n_actions=3), 3)).learn(3000, reset_num_timesteps=False)
    assert (np.diff(model.replay_buffer.actions, axis=0) == 0).mean() > 0.7
