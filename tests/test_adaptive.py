import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import SMALL, Echo, always, balance, expert, images, weights
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pool_explore import PoolDQN, PoolQRDQN, preset
from sb3_pool_explore.pool.adaptive import AdaptiveStrategy
from sb3_pool_explore.pool.scoreboard import SEGMENT_STEPS, Player, Scoreboard
from sb3_pool_explore.pool.standings import Standings

IDLE = {"learning_starts": 10**6, "exploration_final_eps": 0, "seed": 0}  # the learner plays at random


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_adaptive_learner_picks_up_a_good_source_among_useless_ones(algorithm):
    settings = preset("pool_dqn" if algorithm is PoolDQN else "pool_qrdqn", "CartPole-v1") | {"seed": 0}
    model = algorithm("MlpPolicy", "CartPole-v1", source_models=[always(0), always(1), balance], **settings).learn(6000)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 5, 0), 5)[0] > 300
    assert [helper.name for helper in model.pool_summary().helpers] == ["balance"]


def test_adaptive_drops_a_source_that_the_learner_passes():
    model = PoolDQN(
        "MlpPolicy",
        Echo(length=20, n_actions=5),
        source_models=[always(3)],
        exploration_final_eps=0.1,
        learning_starts=600,
        learning_rate=1e-2,
        gamma=0,
        strategy_kwargs={"fade": 6},
        seed=0,
    )
    model.learn(5000)
    (helper,) = model.pool_summary().helpers
    assert helper.overtaken_at and helper.taught_steps < 4500
    assert model.scoreboard.teacher is None
    assert model.predict(np.zeros(4), deterministic=True)[0] == 4
    assert f"drew level at step {helper.overtaken_at:,}" in str(model.pool_summary())


def test_a_large_useless_pool_takes_few_steps_and_teaches_nothing():
    sources = [always(0) for _ in range(100)]
    model = PoolDQN(
        "MlpPolicy", Echo(length=100), source_models=sources, exploration_steps=200, **SMALL | {"train_freq": 100}
    )
    summary = model.learn(20_000).pool_summary()
    assert sum(row.steps for row in summary) < 0.25 * 20_000
    assert not summary.helpers
    assert summary[-1].name == "held"
    assert summary[-1].episodes  # it is last in the pool, and first in the queue


@pytest.mark.parametrize("windfalls", [1, 2])
def test_one_lucky_episode_earns_another_turn_at_once_and_only_a_second_makes_a_teacher(windfalls):
    class Lottery(Echo):
        """Returns are noise, but for the first episodes in which every action is 7."""

        left, sevens = windfalls, 0

        def step(self, action):
            observation, _, over, cut, info = super().step(action)
            self.sevens = self.sevens * (self.t > 1) + (action == 7)
            wins = self.sevens == self.length and self.left > 0
            self.left -= wins
            return observation, self.np_random.random() + 100 * wins, over, cut, info

    sources = [always(action) for action in range(7, 17)]
    model = PoolDQN("MlpPolicy", Lottery(20, 20), source_models=sources, **IDLE).learn(20 * 16)
    assert model.scoreboard.sources[0].episodes > 1
    assert [helper.name for helper in model.pool_summary().helpers] == ["always_7"] * (windfalls - 1)


def test_an_apprentice_leads_by_its_latest_returns():
    apprentice = Player("apprentice", episodes=20, recent=[0.0] * 15 + [10.0, 11.0] * 2 + [10.0])
    board = Scoreboard(Player("learner", episodes=6, recent=[5.0, 6.0] * 3), [], apprentice=apprentice)
    assert Standings(board).leader([apprentice]) is apprentice


def test_a_lead_that_stays_unsure_does_not_keep_the_learner_waiting():
    steady = Player("steady", teaches=True, episodes=2, recent=[0.6] * 2)
    board = Scoreboard(Player("learner", episodes=4, recent=[0.0, 0.0, 0.0, 1.0]), [steady], notes={"credit": -1})
    assert AdaptiveStrategy().choose(board, None) is steady
    steady.episodes, steady.recent, board.notes["credit"] = 5, [0.6] * 5, -1
    assert AdaptiveStrategy().choose(board, None) is board.learner


def test_the_first_and_shortest_episodes_of_many_envs_are_no_mark_for_an_explorer():
    held = Player("held", episodes=1, recent=[9.0])
    board = Scoreboard(Player("learner", playing=8, episodes=2, recent=[1.0, 2.0]), [held])
    assert Standings(board).explorer() is None
    board.learner.episodes = 8
    assert Standings(board).explorer() is held


def test_a_proven_leader_does_not_wait_for_a_large_pools_newcomers():
    sources = [always(2), *(always(0) for _ in range(100))]
    settings = IDLE | {"strategy_kwargs": {"race": False, "relays": False}}
    leader, *others = (
        PoolDQN("MlpPolicy", Echo(length=100), source_models=sources, **settings).learn(10_000).pool_summary()
    )
    assert leader.steps > sum(other.steps for other in others)


def test_segments_find_a_teacher_and_dismiss_an_idler_before_any_episode_ends():
    env = make_vec_env(lambda: Echo(length=10**6), 8)
    model = PoolDQN("MlpPolicy", env, source_models=[always(0), always(2)], **IDLE).learn(8 * 5 * SEGMENT_STEPS)
    idler, best, _ = model.scoreboard.sources
    assert model.scoreboard.teacher == best.name
    assert (best.playing > 0, idler.playing, model.scoreboard.episodes) == (True, 0, 0)
    assert idler.steps <= 4 * SEGMENT_STEPS


def test_an_episode_that_changed_hands_is_no_ones_score():
    model = PoolDQN("MlpPolicy", Echo(length=1000), source_models=[always(0)], **IDLE).learn(12_000)
    board = model.scoreboard
    assert board.sources[0].dismissals
    assert set(board.sources[0].recent) <= {0}
    assert min(board.learner.recent) > 900  # random play earns 1,000 in a whole episode
    assert [game["r"] for game in model.ep_info_buffer] == board.learner.recent


def test_a_dismissed_source_that_scores_late_is_found_in_the_end():
    class PaysAtTheEnd(Echo):
        def step(self, action):
            observation, _, over, cut, info = super().step(action)
            return observation, float(over and action == 7), over, cut, info

    env = make_vec_env(lambda: PaysAtTheEnd(length=600, n_actions=100), 4)
    model = PoolDQN("MlpPolicy", env, source_models=[always(7)], strategy_kwargs={"relays": False}, **IDLE).learn(
        30_000
    )
    assert model.scoreboard.sources[0].dismissals
    assert model.scoreboard.teacher == "always_7"


@given(st.integers(1, 5), st.sampled_from([7, SEGMENT_STEPS, 300]), st.lists(st.integers(0, 2), min_size=1, max_size=4))
def test_every_step_and_every_env_has_one_player(n_envs, length, actions):
    env = make_vec_env(lambda: Echo(length), n_envs)
    model = PoolDQN("MlpPolicy", env, source_models=list(map(always, actions)), **IDLE).learn(1200)
    board = model.scoreboard
    assert board.learner.steps + board.pool_steps == model.num_timesteps
    assert sum(player.playing for player in board.players) == n_envs
    assert board.learner.steps >= min(length, 1200 // n_envs)


@pytest.mark.parametrize("dueling", [False, True])
def test_a_new_learner_takes_over_its_teachers_weights(dueling):
    teacher, batch = expert(Echo()), th.rand(3, 4)
    model = PoolDQN("MlpPolicy", Echo(length=20), source_models=teacher, dueling=dueling, **IDLE).learn(1000)
    for network in (model.q_net, model.q_net_target):
        th.testing.assert_close(network(batch), teacher.q_net(batch), rtol=0, atol=1e-3)
    assert "took over weights from DQN" in str(model.pool_summary())


def test_a_target_network_that_drifts_by_rounding_does_not_stop_a_warm_start():
    """The Atari preset's trails the online network from the first step."""
    settings = IDLE | {"tau": 0.04, "target_update_interval": 1}
    model = PoolDQN("MlpPolicy", Echo(length=20), source_models=expert(Echo()), **settings).learn(1000)
    assert model.pool_summary().borrowed_from == "DQN"


def test_a_teacher_of_another_width_lends_its_convolutions():
    env = Echo(length=20, space=images())
    teacher = expert(env, "CnnPolicy", features_extractor_kwargs={"features_dim": 16})
    model = PoolDQN("CnnPolicy", env, source_models=teacher, buffer_size=1000, **IDLE).learn(1000)
    th.testing.assert_close(*(one.q_net.features_extractor.cnn.state_dict() for one in (model, teacher)))


@pytest.mark.parametrize(
    "reason", ["init_from", "by hand", "loaded", "trained", "frozen", "normalised", "tanh", "turned off"]
)
def test_weights_are_kept_where_a_warm_start_could_lose_something(reason):
    env, own = make_vec_env(lambda: Echo(length=20)), DQN("MlpPolicy", Echo(), **SMALL | {"seed": 2})
    teacher = expert(Echo())
    teacher.save("expert")
    settings = {
        "init_from": {"init_from": own},
        "tanh": {"policy_kwargs": {"activation_fn": th.nn.Tanh}},
        "turned off": {"strategy_kwargs": {"lend": False}},
    }.get(reason, {})
    env = VecNormalize(env) if reason == "normalised" else env
    model = PoolDQN("MlpPolicy", env, source_models="expert", **IDLE | settings)
    if reason == "by hand":
        model.policy.load_state_dict(own.policy.state_dict())
    if reason == "loaded":
        model.save("model")
        model = PoolDQN.load("model", env)
    if reason == "trained":
        model.set_logger(Logger(None, []))
        model.replay_buffer = DQN("MlpPolicy", Echo(), **SMALL).learn(20).replay_buffer
        model.train(1, 8)
    if reason == "frozen":
        model.q_net.q_net[0].requires_grad_(False)
    before = weights(model)
    assert model.learn(1000).pool_summary().helpers
    assert np.array_equal(weights(model), before)
    assert model.pool_summary().borrowed_from is None


def test_a_second_learn_never_hands_trained_weights_to_a_source():
    model = PoolDQN("MlpPolicy", Echo(length=20), source_models=expert(Echo()), **IDLE | {"learning_starts": 1000})
    trained = weights(model.learn(1100))
    assert model.pool_summary().borrowed_from and model._n_updates
    assert model.learn(1000).pool_summary().helpers
    assert np.array_equal(weights(model), trained)


@pytest.mark.parametrize("action", [0, 2])
def test_no_source_keeps_an_episode_that_never_ends(action):
    model = PoolDQN("MlpPolicy", Echo(length=10**9), source_models=always(action), **IDLE).learn(16_000)
    assert model.scoreboard.learner.steps > 5000
    assert model.scoreboard.teacher == ("always_2" if action == 2 else None)


def test_an_episode_with_a_time_limit_has_one_player_however_long():
    env = gym.wrappers.TimeLimit(Echo(length=10**9), 3000)
    model = PoolDQN("MlpPolicy", env, source_models=always(2), strategy="thesis", **IDLE).learn(3000)
    assert model.pool_summary()[0][:3] == ("always_2", 1, 3000)
