"""The learner's own opening, its apprentice and its stand-in."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import SMALL, Echo, Watch, always, expert, weights
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, ResumeCallback, load_source
from sb3_pool_explore.learning.learner import is_finite
from sb3_pool_explore.learning.sampling import draw
from sb3_pool_explore.pool.scoreboard import APPRENTICE, STAND_IN, Player

QUICK = SMALL | {"learning_rate": 3e-3, "batch_size": 32, "policy_kwargs": {"net_arch": [16]}, "gamma": 0}
SEEN = np.random.default_rng(0).uniform(-1, 1, (200, 4)).astype(np.float32)


class Sign(Echo):
    """The right action is the sign of the first feature, and pays only at the end of an episode, if all were right."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.mistakes = 0
        return self._look(), {}

    def _look(self):
        self.seen = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.seen

    def step(self, action):
        self.mistakes += action != sign(self.seen)
        _, _, over, cut, info = super().step(action)
        return self._look(), float(over and self.mistakes < 3), over, cut, info


def sign(observation):
    return int(observation[0] > 0)


def agreement(model):
    return np.mean(model.predict(SEEN, deterministic=True)[0] == (SEEN[:, 0] > 0))


def taught(algorithm=PoolDQN, **settings):
    return algorithm("MlpPolicy", Sign(20, 2), source_models=sign, **QUICK | {"exploration_steps": 5000} | settings)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_the_learner_draws_only_its_own_steps_during_the_race(n_steps):
    env, settings = make_vec_env(lambda: Echo(10, 50), 3), {"exploration_final_eps": 0, "learning_starts": 1000}
    model = PoolDQN("MlpPolicy", env, source_models=always(49), n_steps=n_steps, **SMALL | settings).learn(600)
    model.replay_buffer.actions[model.pool.others_rows] = -1
    draws = [draw(model.replay_buffer, 2000, None, left_out, False)[0] for left_out in (None, model.pool.others_rows)]
    assert [bool((samples.actions == -1).any()) for samples in draws] == [True, False]
    assert model.pool.others_rows.sum() == model.scoreboard.pool_steps


def test_a_teacher_has_few_steps_of_the_opening_and_does_not_shorten_it():
    model = taught(exploration_final_eps=0, learning_starts=10**6, exploration_steps=10_000).learn(5000)
    board = model.scoreboard
    assert 0.05 < board.pool_steps / 5000 < 0.11
    assert model.exploration_rate == pytest.approx(1 - board.learner.steps / 10_000, abs=0.01)


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_predict_files_and_sources_give_the_copy_that_plays_best(algorithm, device):
    model = taught(algorithm, device=device)

    def look(callback):
        if callback.num_timesteps == 800:
            model.save("during")
            return agreement(model), agreement(load_source(model)), agreement(model.policy)

    watch = Watch(look)
    model.learn(820, watch)
    shown, as_source, own = watch.seen[799]
    assert model.scoreboard.shown in (APPRENTICE, STAND_IN)
    assert own < 0.8 < 0.9 < shown == as_source == agreement(load_source("during"))
    assert agreement(model.policy) == agreement(model) > 0.9


def test_saving_or_pausing_leaves_the_learners_own_values_in_place():
    def values(model):
        watch = Watch(lambda callback: weights(callback.model))
        model.learn(1, watch, reset_num_timesteps=False)
        return watch.seen[0]

    watch = Watch(lambda callback: weights(callback.model), stop_after=601)
    model = taught().learn(1000, watch)
    model.save("model")
    assert np.array_equal(weights(DQN.load("model")), weights(model))
    assert not np.array_equal(weights(model), watch.seen[-1])
    assert np.array_equal(values(PoolDQN.load("model", Sign(20, 2), source_models=sign)), watch.seen[-1])
    assert np.array_equal(values(model), watch.seen[-1])
    shown = weights(model.learn(4, reset_num_timesteps=False))
    assert np.array_equal(values(DoubleDQN.load("model", Sign(20, 2))), weights(DQN.load("model")))
    model.policy.load_from_vector(2 * shown)
    assert np.array_equal(values(model), 2 * shown)  # weights from the user outrank all copies


def test_a_race_goes_on_exactly_from_a_checkpoint():
    def train(folder, steps):
        return taught(exploration_steps=250, dueling=True).learn(steps, ResumeCallback(folder))

    assert train("twice", 300).scoreboard.apprentice
    resumed = train("twice", 800)
    assert resumed.scoreboard.winner == APPRENTICE
    assert np.array_equal(weights(resumed), weights(train("once", 800)))


def test_a_learner_that_is_ahead_when_its_opening_ends_drops_the_apprentice():
    model = PoolDQN(
        "MlpPolicy", Echo(20, 5), source_models=always(3), exploration_steps=600, **QUICK | {"learning_rate": 0.03}
    )
    board = model.learn(1500).scoreboard
    assert board.sources[0].taught_steps and board.winner and not (board.apprentice or board.stand_in)
    assert model.predict(np.zeros(4), deterministic=True)[0] == 4


@pytest.mark.parametrize("name", [APPRENTICE, STAND_IN])
def test_a_copy_that_diverges_is_dropped_and_the_learner_goes_on(name):
    def spoil(callback):
        if callback.num_timesteps == 200:
            model.scoreboard.rehearses = True
            next(model.pool.race.copies[name].policy.parameters()).data.fill_(th.nan)

    model = taught()
    model.learn(210, Watch(spoil))
    assert model.scoreboard.winner == "learner"
    assert all(is_finite(one.policy) for one in (model, *model.pool.race.copies.values()))


class Corridor(gym.Env):
    """Its episodes are too short to reach any reward."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0.5, 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + (0.02 if action else -0.02), 0, 1), self.steps + 1
        return np.float32([self.place]), 0.0, False, self.steps == 10, {}


def test_of_models_that_all_fail_the_one_that_foresees_the_task_is_fine_tuned():
    def model_of(slope, liking):
        model = DQN("MlpPolicy", Corridor(), policy_kwargs={"net_arch": []}, **SMALL)
        model.q_net.q_net[0].load_state_dict(
            {"weight": th.full((2, 1), slope), "bias": 2 + th.tensor([-liking, liking])}
        )
        return model

    pool = [
        {"source": model_of(1.0, 3.0), "name": "wild"},
        {"source": model_of(1.0, 0.02), "name": "knowing"},
        {"source": model_of(1.0, -0.02), "name": "backwards"},
    ]
    model = PoolDQN(
        "MlpPolicy", Corridor(), source_models=pool, exploration_steps=1000, policy_kwargs={"net_arch": []}, **SMALL
    )
    board = model.learn(600).scoreboard
    assert (board.borrowed_from, board.teacher, board.shown) == ("knowing", None, APPRENTICE)
    assert board.apprentice.steps > board.learner.steps


@pytest.mark.parametrize(
    ("returns", "steps", "winner"),
    [
        ([1, 0, 1, 1, 0], 200, None),  # a little ahead
        ([1, 0, 1, 1, 0], 400, APPRENTICE),
        ([3, 2, 3, 2, 3], 200, APPRENTICE),
        ([0, 0, 0, 0, 0], 200, "learner"),
    ],
)
def test_borrowed_weights_race_on_until_they_are_surely_ahead(returns, steps, winner):
    model = PoolDQN("MlpPolicy", Echo(), source_models=always(0), exploration_steps=100, **SMALL).learn(1)
    board, race = model.scoreboard, model.pool.race
    race.copies[APPRENTICE], board.borrowed_from = model.learner.copy(), board.sources[0].name
    board.apprentice = Player(APPRENTICE, recent=returns, laps=returns)
    board.step, board.learner.recent = steps, [0, 1, 0, 1, 0]
    race.review(board, model.learner, model._lenders)
    assert board.winner == winner
    assert board.learns_alone == (winner == "learner")


class TwoKeys(Echo):
    """It pays for taking action 1 eight times running, and action 2 as well."""

    def reset(self, **kwargs):
        self.played = ""
        return super().reset(**kwargs)

    def step(self, action):
        self.played += str(action)
        seen, _, over, cut, info = super().step(action)
        return seen, float(over and "1" * 8 in self.played and "2" * 8 in self.played), over, cut, info


@pytest.mark.parametrize("relays", [False, True])
def test_relays_find_what_no_source_does_alone(relays):
    settings = {
        "learning_starts": 10**6,
        "exploration_final_eps": 0,
        "strategy_kwargs": {"relays": relays, "extra_sources": ()},
    }
    model = PoolDQN("MlpPolicy", TwoKeys(40, 9), source_models=[always(1), always(2)], seed=0, **settings).learn(2000)
    assert (model.replay_buffer.rewards.sum() > 3) == relays
    assert ("Relays played" in str(model.pool_summary())) == relays


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_the_next_task_has_the_same_settings_and_every_earlier_model_in_its_pool(algorithm):
    first = taught(algorithm, steps_per_update=5, n_steps=2).learn(600)
    second = first.next_task(make_vec_env(lambda: Sign(30, 2), 2), batch_size=16).learn(300)
    assert (second.steps_per_update, second.n_steps, second.batch_size, second.num_timesteps) == (5, 2, 16, 300)
    assert second.scoreboard.borrowed_from == "earlier task"
    assert agreement(second) > 0.85
    third = second.next_task(Sign(40, 2))
    assert [row.name for row in third.pool_summary()] == ["earlier task", "earlier task (2)", "sign", "held"]


def test_the_next_task_has_the_old_replay_only_if_it_is_given_it():
    first = taught().learn(110)
    second = first.next_task(Sign(30, 2))
    assert second.replay_buffer.size() == 0
    second.replay_buffer, filled = first.replay_buffer, first.replay_buffer.size()
    replay = second.learn(100).replay_buffer
    assert replay.size() == filled + second.num_timesteps
    assert replay.timeouts[filled - 1]  # no return runs on from one task into the other


def test_a_new_run_goes_on_from_values_and_keeps_the_stand_in():
    model = PoolDQN("MlpPolicy", Echo(20), source_models=always(2), learning_starts=10**6, seed=0).learn(100)
    race, board = model.pool.race, model.scoreboard
    race.hide(board, model.learner)
    own, board.shown = weights(model), STAND_IN
    race.copies[STAND_IN].policy.load_from_vector(2 * own)
    race.show(board, model.learner)
    watch = Watch(lambda callback: (weights(callback.model), callback.model.best_policy.parameters_to_vector()))
    model.learn(1, watch)
    assert np.array_equal(watch.seen[0], (own, 2 * own))


@pytest.mark.parametrize(("table", "is_exact"), [([0, 1, 2], True), ([1, 2, 3], False), ([0, 2, 2], False)])
def test_a_copy_shares_its_sources_record_only_if_it_takes_the_same_actions(table, is_exact):
    source = {"source": expert(Echo()), "action_map": table}
    env = Echo(200, n_actions=max(table) + 1)
    board = PoolDQN("MlpPolicy", env, source_models=source, learning_starts=10**6, seed=0).learn(1500).scoreboard
    assert (board.copied, board.is_exact_copy) == ("DQN", is_exact)


def test_a_stand_in_whose_source_has_left_the_pool_plays_for_its_own_record():
    PoolDQN("MlpPolicy", Echo(20), source_models=expert(Echo()), learning_starts=10**6, seed=0).learn(300).save("model")
    model = PoolDQN.load("model", Echo(20), source_models="held").learn(3000, reset_num_timesteps=False)
    assert model.scoreboard.stand_in.episodes


def test_layers_that_are_frozen_during_the_race_stay_as_they_are():
    def freeze(callback):
        if callback.num_timesteps == 300:
            return callback.model.q_net.q_net[0].requires_grad_(False).weight.clone()

    watch = Watch(freeze)
    model = taught(exploration_steps=250).learn(800, watch)
    assert th.equal(model.q_net.q_net[0].weight, watch.seen[299])


@pytest.mark.parametrize(
    "space",
    [gym.spaces.Discrete(30), gym.spaces.Box(0, 1, (3, 3, 2), bool), gym.spaces.Dict(a=gym.spaces.Box(-1, 1, (2,)))],
)
def test_weights_are_lent_whatever_the_observations(space):
    policy = "MultiInputPolicy" if isinstance(space, gym.spaces.Dict) else "MlpPolicy"
    teacher = DQN(policy, Echo(space=space), **SMALL)
    teacher.q_net.q_net[-1].bias.data[2] += 10
    board = (
        PoolDQN(policy, Echo(50, space=space), source_models=teacher, exploration_steps=1000, **SMALL)
        .learn(400)
        .scoreboard
    )
    assert board.is_exact_copy and board.foresight.keys() == {"DQN", "held"}
