import math
from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from helpers import SMALL, Echo, Watch, always, balance, weights
from pandas import read_csv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, Strategy, UCB1Callback, make_atari_vec_env
from sb3_pool_explore.pool import Player, Scoreboard, ThesisStrategy

GREEDY = {"exploration_initial_eps": 0, "exploration_final_eps": 0}

pytestmark = pytest.mark.usefixtures("device")


def thesis(env, sources, algorithm=PoolDQN, **kwargs):
    return algorithm("MlpPolicy", env, source_models=sources, strategy="thesis", **SMALL | kwargs)


def test_thesis_choices_follow_ucb1_worked_independently():
    returns, watch = [0.0, 1.0, 2.0], Watch(lambda callback: int(callback.locals["actions"][0]))
    thesis(Echo(length=1), [always(0), always(1), always(2)], strategy_kwargs={"final_probability": 1}, **GREEDY).learn(
        300, watch
    )
    expected = [0, 1, 2]
    while len(expected) < 300:
        bonus = [math.sqrt(2 * math.log(len(expected)) / expected.count(arm)) for arm in range(3)]
        expected.append(int(np.argmax(np.add(returns, bonus))))
    assert watch.seen == expected


def test_thesis_counts_the_learners_episodes_in_k():
    board = Scoreboard(sources=[Player("a", episodes=1, total_return=0), Player("b", episodes=9, total_return=18)])
    choose = ThesisStrategy().choose
    assert choose(board, np.random.default_rng(0)).name == "b"
    board.learner.episodes = 1000
    assert choose(board, np.random.default_rng(0)).name == "a"


def test_thesis_defaults_apply_only_with_sources_and_yield_to_explicit_arguments():
    def epsilon(model):
        return model.exploration_initial_eps, model.exploration_final_eps, model.exploration_steps

    assert epsilon(thesis(Echo(), [always(0)])) == (0.1, 0.02, 300_000)
    assert epsilon(thesis(Echo(), [])) == (1.0, 0.05, None)
    assert epsilon(thesis(Echo(), [always(0)], exploration_initial_eps=1.0, exploration_fraction=0.5)) == (
        1.0,
        0.02,
        None,
    )
    assert [ThesisStrategy().probability(step) for step in (0, 150_000, 10**6)] == pytest.approx([1, 0.51, 0.02])


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_one_player_plays_each_episode_from_step_zero(algorithm):
    watch = Watch(lambda callback: callback.locals["actions"].copy())
    model = thesis(make_vec_env(Echo, 4), [always(1), always(2)], algorithm, learning_starts=10**6, **GREEDY)
    model.learn(320, [watch, UCB1Callback()])
    episodes = np.array(watch.seen).T.reshape(-1, 5)
    assert (episodes == episodes[:, :1]).all()
    assert [tuple(row) for row in model.pool_summary()] == [
        (f"always_{action}", count, 5 * count, 5.0 * action, count / 64)
        for action in (1, 2)
        for count in [(episodes[:, 0] == action).sum()]
    ]


def test_sources_stay_out_of_predict_and_idle_ones_are_not_computed():
    calls = []
    model = thesis(make_vec_env(Echo, 2), [lambda observation: calls.append(1) or 0, always(2)], **GREEDY)
    watch = Watch(lambda callback: len(calls))
    model.learn(200, watch)
    assert len(calls) - watch.seen[0] + 1 == model.pool_summary()[0].steps < 50
    calls.clear()
    evaluate_policy(model, make_vec_env(Echo), 3)
    assert not calls


@pytest.mark.parametrize("strategy", ["thesis", "adaptive"])
def test_an_empty_pool_is_double_dqn(strategy):
    alone = DoubleDQN("MlpPolicy", "CartPole-v1", **SMALL).learn(300)
    empty = PoolDQN("MlpPolicy", "CartPole-v1", source_models=[], strategy=strategy, **SMALL).learn(300)
    assert np.array_equal(weights(alone), weights(empty))
    assert empty.pool_summary() == []


def test_one_seed_gives_one_run():
    def run(seed):
        model = PoolDQN("MlpPolicy", "CartPole-v1", source_models=[balance], **SMALL | {"seed": seed})
        return weights(model.learn(1500))

    first = run(1)
    assert np.array_equal(first, run(1))
    assert not np.array_equal(first, run(2))


@pytest.mark.cpu_only
def test_the_learners_score_has_only_games_that_it_played_whole():
    class SometimesASource(Strategy):
        def choose(self, board, generator):
            return board.sources[0] if generator.random() < 0.15 else board.learner

    model = PoolDQN(
        "CnnPolicy",
        make_atari_vec_env("Breakout"),
        source_models="uniform",
        strategy=SometimesASource(),
        seed=0,
        learning_starts=10**6,
    )
    watch = Watch(lambda callback: (model.scoreboard.sources[0].steps, callback.locals["infos"][0].get("episode")))
    model.learn(2000, watch)
    ends = [(0, None), *((steps, game) for steps, game in watch.seen if game)]
    own = [game for (before, _), (after, game) in pairwise(ends) if before == after]
    assert 0 < len(own) < len(ends) - 1
    assert list(model.ep_info_buffer) == own


def test_sources_see_raw_observations_and_are_credited_raw_rewards():
    seen = []
    env = VecNormalize(make_vec_env(lambda: Echo(space=spaces.Box(100, 101, (4,)))))
    model = thesis(env, [lambda observation: seen.append(observation) or 2], **GREEDY).learn(50)
    assert np.min(seen) >= 100
    assert model.pool_summary()[0].mean_return == 10


@pytest.mark.cpu_only
def test_subprocess_envs_with_a_lambda_wrapper(cartpole_zip):
    def doubled(env):
        return TransformReward(env, lambda reward: 2 * reward)

    subprocesses = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = make_vec_env("CartPole-v1", 2, wrapper_class=doubled, **subprocesses)
    assert thesis(env, cartpole_zip).learn(200).pool_summary()[0].mean_return > 16
    env.close()


def test_training_by_episode_and_set_env_keep_the_count():
    model = thesis(Echo(), [always(2)], train_freq=(1, "episode"), **GREEDY).learn(50)
    model.set_env(Echo(length=10))
    model.learn(50, reset_num_timesteps=False)
    assert model.pool_summary() == [("always_2", 15, 100, pytest.approx(200 / 15), 1)]


def test_pool_figures_reach_tensorboard_and_long_names_do_not_break_the_console(tmp_path):
    sources = [{"source": always(action), "name": "x" * 50 + str(action)} for action in range(2)]
    thesis(Echo(), sources, tensorboard_log=str(tmp_path), verbose=1).learn(100)
    tags = EventAccumulator(str(tmp_path / "DQN_1")).Reload().Tags()["scalars"]
    assert {"pool/source_step_share", f"pool/share/{'x' * 50}1"} <= set(tags)


def test_a_sources_name_cannot_break_the_csv_log():
    model = thesis(Echo(), [{"source": always(1), "name": 'a, "b"'}], **GREEDY)
    model.set_logger(configure("log", ["csv"]))
    model.learn(100)
    assert read_csv("log/progress.csv")["pool/mean_return/a%2C %22b%22"].tolist() == [5] * 5
