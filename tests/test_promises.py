"""Any order of the calls that users make keeps the weights theirs, and each record with the source that earned it."""

import pickle
import shutil
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch as th
from helpers import Echo, expert, weights
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import PoolDQN

POOLS = st.lists(st.sampled_from(["a", "b"]), unique=True)


class User(RuleBasedStateMachine):
    """Keeps its own account of the pool: for each source in it, the steps that its present content has played."""

    def __init__(self):
        super().__init__()
        self.folder, self.versions = Path(tempfile.mkdtemp()), 0
        for name in "ab":
            self.write_source(name)

    def teardown(self):
        shutil.rmtree(self.folder)

    def write_source(self, name):
        self.versions += 1
        source = expert(Echo())
        source.q_net.q_net[-1].bias.data[0] -= self.versions
        source.save(self.folder / name)

    def paths(self, names):
        return [self.folder / f"{name}.zip" for name in names]

    def records(self):
        return {row.name: row.steps for row in self.model.pool_summary() if row.name != "held"}

    def remember(self):
        self.weights, self.steps = weights(self.model), self.model.num_timesteps

    @initialize(names=POOLS, dueling=st.booleans())
    def create(self, names, dueling):
        options = {"learning_starts": 0, "batch_size": 4, "buffer_size": 500, "dueling": dueling, "seed": 0}
        self.model = PoolDQN("MlpPolicy", Echo(), source_models=self.paths(names), device="cpu", **options)
        self.names, self.earned, self.replaced, self.reloads = names, {}, set(), False
        self.remember()

    @rule(reset=st.booleans(), updates=st.booleans())
    def learn(self, reset, updates):
        model, was_trained = self.model, self.model._n_updates > 0
        frozen = {parameter: parameter.clone() for parameter in model.q_net.parameters() if not parameter.requires_grad}
        if reset:
            self.earned = {}
        if self.reloads:
            self.earned = {name: steps for name, steps in self.earned.items() if name not in self.replaced}
            self.replaced, self.reloads = set(), False
        own = [weights(one) for one in (model, *model.pool.race.copies.values())]
        at_start, model.gradient_steps = [], int(updates)
        model.learn(120, lambda *_: at_start.append(self.records()) or True, reset_num_timesteps=reset)
        assert model.num_timesteps == 120 + (0 if reset else self.steps)
        assert list(at_start[0]) == self.names
        assert all(0 <= steps - self.earned.get(name, 0) <= model.n_envs for name, steps in at_start[0].items())
        assert all(th.equal(parameter, before) for parameter, before in frozen.items())
        if was_trained and not updates:
            assert any(np.array_equal(weights(model), one) for one in own)
        self.earned = self.records()
        self.remember()

    @rule(names=st.none() | POOLS, n_envs=st.integers(1, 2), env_later=st.booleans())
    def save_and_load(self, names, n_envs, env_later):
        self.model.save(self.folder / "model")
        batch = th.rand(2, 4)
        th.testing.assert_close(DQN.load(self.folder / "model", device="cpu").q_net(batch), self.model.q_net(batch))
        pool = {} if names is None else {"source_models": self.paths(names)}
        env = make_vec_env(Echo, self.model.n_envs if env_later else n_envs)
        previous, self.model = (
            self.model,
            PoolDQN.load(self.folder / "model", None if env_later else env, "cpu", **pool),
        )
        th.testing.assert_close(self.model.q_net(batch), previous.q_net(batch))
        self.reloads = True
        if names is not None:
            self.names = names
        if env_later:
            self.model.set_env(env)
        elif names is not None:  # these are read at once
            self.earned = {name: self.earned[name] for name in self.earned.keys() & set(names) - self.replaced}
            self.replaced, self.reloads = set(), False
        self.weights = weights(self.model)  # a dueling head comes back split in another way

    @rule()
    def set_env(self):
        self.model.set_env(make_vec_env(Echo, self.model.n_envs))

    @rule(name=st.sampled_from(["a", "b"]))
    def replace_source(self, name):
        self.write_source(name)
        self.replaced.add(name)

    @rule(by_pickle=st.booleans())
    def copy(self, by_pickle):
        self.original, self.original_weights = self.model, self.weights
        self.model = pickle.loads(pickle.dumps(self.model)) if by_pickle else deepcopy(self.model)

    @rule(trainable=st.booleans())
    def freeze_or_thaw(self, trainable):
        self.model.q_net.q_net[0].requires_grad_(trainable)

    @invariant()
    def only_learning_changes_the_model(self):
        assert np.array_equal(weights(self.model), self.weights) and self.model.num_timesteps == self.steps

    @precondition(lambda self: hasattr(self, "original"))
    @invariant()
    def a_copy_leaves_its_original_alone(self):
        assert np.array_equal(weights(self.original), self.original_weights)


TestUser = User.TestCase
TestUser.settings = settings(max_examples=30, stateful_step_count=12)
