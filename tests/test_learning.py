import gc
import weakref
from inspect import signature

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import SMALL, Echo, Watch, always, balance, images, weights
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import QRDQN
from sb3_contrib.common.utils import quantile_huber_loss
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from torch import nn

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, Strategy
from sb3_pool_explore.algorithms.arguments import POSITIONAL
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning import optimizers
from sb3_pool_explore.learning.losses import quantile_huber, td_targets
from sb3_pool_explore.networks.forward import Binding, bind, is_standard
from sb3_pool_explore.networks.graphs import Graphs
from sb3_pool_explore.networks.pong import PongCNN
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.runs.snapshot import generators_kept

pytestmark = pytest.mark.usefixtures("device")


def test_double_q_target_takes_the_online_choice_and_the_target_value():
    online, target = th.tensor([[1.0, 5.0], [3.0, 2.0]]), th.tensor([[10.0, 4.0], [6.0, 8.0]])
    found = td_targets(th.tensor([[1.0], [2.0]]), th.tensor([[0.5], [0.0]]), target, online)
    assert found.tolist() == [[1 + 0.5 * 4], [2]]


@pytest.mark.parametrize(
    ("ending", "n_steps", "target"),
    [
        (None, 1, 2 + 0.5 * 4),
        ("terminated", 1, 2),
        ("truncated", 1, 2 + 0.5 * 4),
        (None, 3, 2 + 0.5 * 6 + 0.25 * 8 + 0.125 * 4),
        ("terminated", 3, 2 + 0.5 * 6),
        ("truncated", 3, 2 + 0.5 * 6 + 0.25 * 4),
    ],
)
@pytest.mark.parametrize("loss", ["huber", "squared"])
def test_loss_on_values_worked_by_hand(ending, n_steps, target, loss, monkeypatch):
    model = DoubleDQN(
        "MlpPolicy", Echo(n_actions=2), gamma=0.5, n_steps=n_steps, loss=loss, policy_kwargs={"net_arch": []}
    )
    model.set_logger(Logger(None, []))
    for network, values in ((model.q_net, [0.0, 1.0]), (model.q_net_target, [100.0, 4.0])):
        network.q_net[0].bias.data = th.tensor(values, device=model.device)
    nothing = np.zeros((1, 4))
    for step, reward in enumerate([2, 6, 8, 50]):
        done = ending is not None and step == min(n_steps - 1, 1)
        infos = [{"TimeLimit.truncated": done and ending == "truncated"}]
        model.replay_buffer.add(nothing, nothing, np.array([0]), np.array([reward]), np.array([done]), infos)
    monkeypatch.setattr(np.random, "randint", lambda *args, size, **kwargs: np.zeros(size, int))
    model.train(1, 1)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(target - 0.5 if loss == "huber" else target**2)


@pytest.mark.cpu_only
@given(st.integers(1, 40), st.sampled_from([0.1, 1.0, 20.0]), st.sampled_from([0.0, -100.0]))
def test_quantile_loss_and_gradient_equal_sb3_contribs(n_quantiles, spread, level):
    th.manual_seed(0)
    quantiles, targets = level + spread * th.randn(2, 5, n_quantiles)
    quantiles.requires_grad_()
    ours, theirs = quantile_huber(quantiles, targets), quantile_huber_loss(quantiles, targets)
    th.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    th.testing.assert_close(*(th.autograd.grad(loss, quantiles) for loss in (ours, theirs)), rtol=1e-3, atol=1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
@pytest.mark.parametrize(
    ("space", "extractor"),
    [
        (images(), NatureCNN),
        (images(3, 42), NatureCNN),
        (images(1, 84), PongCNN),
        (images(1, 40), NatureCNN),
        (None, None),
    ],
)
def test_fast_forward_equals_sb3s(algorithm, space, extractor):
    kwargs = {"features_extractor_class": extractor} if extractor else {}
    model = algorithm("MlpPolicy", Echo(space=space), policy_kwargs=kwargs, **SMALL)
    network = next(model.policy.children())
    batch = th.as_tensor(np.array([model.observation_space.sample() for _ in range(3)]))
    assert is_standard(network)
    ours, theirs = bind(network, th.float32)(batch), network(batch)
    th.testing.assert_close(ours, theirs)
    th.testing.assert_close(*(th.autograd.grad(out.square().sum(), network.parameters()) for out in (ours, theirs)))
    th.testing.assert_close(bind(network, th.bfloat16)(batch), theirs, rtol=0, atol=3e-3)


@pytest.mark.parametrize(("ours", "theirs"), [(DoubleDQN, DQN), (PoolQRDQN, QRDQN)])
@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.AdamW, th.optim.RMSprop])
def test_gradient_steps_equal_sb3s_while_both_networks_agree(ours, theirs, optimizer):
    experience = DQN("MlpPolicy", Echo(), **SMALL).learn(40).replay_buffer
    results = []
    for algorithm in (ours, theirs):
        kwargs = {"optimizer_class": optimizer, "optimizer_kwargs": {"eps": 1e-2}}
        model = algorithm("MlpPolicy", Echo(), learning_rate=0.01, max_grad_norm=0.05, policy_kwargs=kwargs, **SMALL)
        model.set_logger(Logger(None, []))
        model.replay_buffer, start = experience, weights(model)
        online, target = model.policy.children()
        for _ in range(3):
            model.train(1, 8)
            target.load_state_dict(online.state_dict())
        results.append(weights(model) - start)
    assert np.abs(results[1]).max() > 1e-3
    np.testing.assert_allclose(*results, atol=1e-6)


@pytest.mark.cpu_only
def test_kept_bindings_follow_target_updates_and_gradient_steps(monkeypatch):
    def train():
        return weights(
            DoubleDQN("CnnPolicy", Echo(space=images()), target_update_interval=10, tau=0.5, **SMALL).learn(120)
        )

    kept = train()
    monkeypatch.setattr(th, "equal", lambda *tensors: False)  # always bind anew
    assert np.array_equal(kept, train())


def test_learning_rate_schedule_is_followed():
    model = DoubleDQN(
        "MlpPolicy", Echo(), learning_rate=LinearSchedule(1e-2, 0, 0.5), target_update_interval=10**6, **SMALL
    )
    watch = Watch(lambda callback: weights(callback.model))
    model.learn(200, watch)
    assert not np.array_equal(watch.seen[60], watch.seen[90])
    assert np.array_equal(watch.seen[110], watch.seen[-1])


def test_cooling_halves_the_rate_at_its_step_and_goes_on_after_a_resume():
    model = DoubleDQN("MlpPolicy", Echo(), learning_rate=0.01, cooling_steps=100, **SMALL).learn(100)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.005)
    model.save("model")
    model = DoubleDQN.load("model", Echo()).learn(400, reset_num_timesteps=False)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.0025)


@pytest.mark.cpu_only  # a GPU updates a rollout later
def test_the_rate_falls_towards_zero_at_the_end_of_each_learn():
    settings = SMALL | {"learning_rate": 0.01, "learning_starts": 0, "train_freq": 1, "cooldown_fraction": 0.25}
    model = DoubleDQN("MlpPolicy", Echo(), **settings)
    for _ in range(2):
        watch = Watch(lambda callback: callback.model.policy.optimizer.param_groups[0]["lr"])
        model.learn(40, watch, reset_num_timesteps=False)
        assert watch.seen[1:] == pytest.approx([0.01] * 31 + [0.001 * left for left in range(9, 1, -1)])
    for go_on in (lambda: model.train(1), lambda: model.learn(1, reset_num_timesteps=False)):
        model.learn(40)
        go_on()
        assert model.policy.optimizer.param_groups[0]["lr"] == 0.01


@pytest.mark.parametrize("n_envs", [1, 3, 8])
def test_steps_per_update_holds_at_any_number_of_envs(n_envs):
    model = DoubleDQN("MlpPolicy", make_vec_env(Echo, n_envs), steps_per_update=4, **SMALL | {"learning_starts": 0})
    assert model.learn(240)._n_updates == 60


@pytest.mark.parametrize("has_own_step", [False, True])
def test_overlap_makes_each_update_between_the_halves_of_a_step(has_own_step):
    made_inside, own_steps = [], []

    class Noting(VecMonitor):
        def step_async(self, actions):
            self.before = model._n_updates
            super().step_async(actions)

        def step_wait(self):
            made_inside.append(model._n_updates - self.before)
            return super().step_wait()

    class OwnStep(Noting):
        def step(self, actions):
            own_steps.append(actions)
            return super().step(actions)

    env = (OwnStep if has_own_step else Noting)(DummyVecEnv([Echo] * 2))
    model = DoubleDQN("MlpPolicy", env, overlap=True, steps_per_update=2, **SMALL)
    assert model.learn(100)._n_updates == 25
    assert (sum(made_inside), len(own_steps)) == ((0, 50) if has_own_step else (24, 0))


class Normed(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, observations):
        return self.norm(observations["a"])


def test_custom_extractor_on_dicts_counts_one_batch_per_update():
    env = Echo(space=spaces.Dict(a=spaces.Box(-1, 1, (4,)), b=spaces.Discrete(2)))
    model = DoubleDQN("MultiInputPolicy", env, policy_kwargs={"features_extractor_class": Normed}, **SMALL).learn(100)
    assert model.q_net.features_extractor.norm.num_batches_tracked == model._n_updates > 0


def test_dueling_head_learns_the_value_for_all_actions_at_once():
    model = DoubleDQN("MlpPolicy", Echo(), dueling=True, **SMALL)
    batch = th.rand(2, 4, device=model.device)
    before = model.q_net(batch)
    model.q_net.q_net[-1].value_bias.data += 1
    model.q_net.q_net[-1].bias.data += 5
    th.testing.assert_close(model.q_net(batch), before + 1)


@pytest.mark.cpu_only
def test_hindsight_replay_solves_bit_flipping():
    settings = {"learning_rate": 2e-3, "steps_per_update": 1, "target_update_interval": 100, "stats_window_size": 50}
    model = PoolDQN(
        "MultiInputPolicy",
        BitFlippingEnv(5),
        replay_buffer_class=HerReplayBuffer,
        source_models="held:2",
        seed=0,
        **settings,
    )
    assert np.mean(model.learn(1200).ep_success_buffer) > 0.8


def test_continuous_actions_are_refused_with_a_mend():
    with pytest.raises(InputError, match=r"Discrete.*SAC"):
        DoubleDQN("MlpPolicy", "Pendulum-v1")


@pytest.mark.parametrize("argument", [{"loss": "hubber"}, {"precision": "fp23"}, {"strategy": "tesis"}])
def test_misspelt_choices_get_a_suggestion(argument):
    with pytest.raises(InputError, match="Did you mean"):
        PoolDQN("MlpPolicy", Echo(), **argument)


def test_a_teacher_is_imitated_no_update_is_lost_and_the_file_opens_on_a_cpu(device):
    class Taught(Strategy):
        def choose(self, board, generator):
            return board.learner

        def review(self, board):
            board.teacher, board.imitation = "always_1", 10.0

    env = make_vec_env(lambda: Echo(space=images()), 2)
    model = PoolDQN(
        "CnnPolicy",
        env,
        source_models=[always(1)],
        strategy=Taught(),
        steps_per_update=1,
        learning_rate=1e-3,
        **SMALL,
    )
    model.learn(200)
    assert model.pool_summary().helpers
    assert model.predict(env.reset(), deterministic=True)[0].tolist() == [1, 1]  # though action 2 pays more
    assert model._n_updates == 150 == model.policy.optimizer.state_dict()["state"][0]["step"]
    if device.type == "cuda":
        assert len(model.learner.passes.graphs) >= 2 and model.replay_buffer.frames.on_gpu
    model.save("model")
    DQN.load("model", make_vec_env(lambda: Echo(space=images()), 2), device="cpu").learn(100)


class Pretrained(NatureCNN):
    def __init__(self, space, frozen):
        super().__init__(space, 8)
        for parameter in self.cnn.parameters():
            parameter.data = th.linspace(-0.1, 0.2, parameter.numel()).view_as(parameter)
        self.cnn.requires_grad_(not frozen)


@pytest.mark.parametrize("frozen", [False, True])
def test_centring_leaves_pretrained_layers_as_they_are(frozen):
    kwargs = {"features_extractor_class": Pretrained, "features_extractor_kwargs": {"frozen": frozen}}
    model = DoubleDQN("CnnPolicy", Echo(space=images()), centered_weights=True, policy_kwargs=kwargs, **SMALL)
    extractor, given = model.q_net.features_extractor, Pretrained(images(), frozen).to(model.device).cnn
    assert all(map(th.equal, extractor.cnn.parameters(), given.parameters()))
    model.learn(70)
    assert all(map(th.equal, extractor.cnn.parameters(), given.parameters())) == frozen
    assert extractor.linear[0].weight.mean(dim=1).abs().max() < 1e-6  # it was random, so it is centred


@pytest.mark.parametrize("space", [None, images()])
def test_a_layer_can_be_frozen_and_thawed_in_mid_run(space):
    model = DoubleDQN("CnnPolicy" if space else "MlpPolicy", Echo(space=space), centered_weights=True, **SMALL)
    first = next(model.q_net.parameters())

    def look(callback):
        first.requires_grad_(not (callback.n_calls < 80 or 110 <= callback.n_calls < 140))
        return first.detach().clone()

    watch = Watch(look)
    model.learn(170, watch)
    spans = [(0, 78), (82, 108), (112, 138), (142, 169)]
    assert [th.equal(watch.seen[start], watch.seen[end]) for start, end in spans] == [True, False, True, False]


@pytest.mark.cpu_only
def test_the_target_network_is_followed_when_only_weights_change():
    network = DQN("CnnPolicy", Echo(space=images()), **SMALL).q_net_target
    binding, batch = Binding(network, th.float32, reuse=True), th.randint(256, (2, 4, 36, 36), dtype=th.uint8)
    binding()
    network.features_extractor.cnn[0].weight.data.mul_(2)
    th.testing.assert_close(binding()(batch), network(batch))


def test_the_users_own_code_cannot_write_to_what_replay_gets():
    class Scribbling(FlattenExtractor):
        def forward(self, observations):
            return observations.fill_(9)

    def scribble(observation):
        observation[:] = 9
        return 2

    kwargs = {"features_extractor_class": Scribbling}
    model = PoolDQN("MlpPolicy", Echo(), source_models=scribble, policy_kwargs=kwargs, **SMALL).learn(200)
    assert model.pool_summary()[0].steps and model.replay_buffer.observations.max() <= 1


def test_n_step_returns_stop_where_the_envs_were_reset():
    model = DoubleDQN("MlpPolicy", Echo(length=1000), n_steps=3, **SMALL).learn(8).learn(8)
    assert (
        np.flatnonzero(model.replay_buffer.timeouts).tolist()
        == [7]
        == np.flatnonzero(model.replay_buffer.dones).tolist()
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize(("ours", "theirs"), [(DoubleDQN, DQN), (PoolDQN, DQN), (PoolQRDQN, QRDQN)])
def test_signatures_show_sb3s_arguments_and_defaults_and_then_ours(ours, theirs):
    found, expected = (
        [(one.name, one.default) for one in signature(cls).parameters.values()] for cls in (ours, theirs)
    )
    assert found[: len(expected)] == expected and [name for name, _ in expected] == POSITIONAL
    assert {"steps_per_update", "init_from"} < dict(found).keys()
    assert ours("MlpPolicy", Echo(), 1e-3, 100, 0, 8, 1.0, 0.9, 7, steps_per_update=2).train_freq.frequency == 7


def test_a_seed_gives_one_start_on_any_device(device):
    models = [
        DoubleDQN("CnnPolicy", Echo(space=images()), centered_weights=True, device=place, **SMALL)
        for place in ("cpu", device)
    ]
    assert np.array_equal(*map(weights, models))


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_graphs_give_the_weights_of_eager_calls_and_outlive_an_evaluation(algorithm, device, monkeypatch):
    def train(*callbacks):
        options = {"learning_rate": LinearSchedule(1e-3, 0, 1), "target_update_interval": 20, "steps_per_update": 1}
        model = algorithm("MlpPolicy", make_vec_env("CartPole-v1", 2), source_models=balance, **options, **SMALL)
        return model.learn(160, list(callbacks))

    def evaluate(callback):
        if callback.n_calls == 50:
            with generators_kept(callback.model):
                Evaluator("CartPole-v1", {}, 0, 1)(callback.model)
                DoubleDQN("MlpPolicy", Echo(), **SMALL).learn(80)  # its graphs die while ours live
            gc.collect()

    graphed = train(Watch(evaluate))
    assert graphed.learner.graphed == (device.type == "cuda")
    assert not graphed.learner.graphed or len(graphed.learner.passes.graphs) == 2
    monkeypatch.setattr(Graphs, "run", lambda _, function, *inputs: function(*inputs))
    np.testing.assert_allclose(weights(graphed), weights(train()), atol=1e-6)


def test_a_learner_and_its_graphs_die_at_once_without_the_collector():
    model = DoubleDQN("CnnPolicy", Echo(space=images()), **SMALL).learn(80)
    passes = weakref.ref(model.learner.passes)
    gc.disable()
    try:
        assert model.learn(1).learner and passes() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.AdamW])
def test_adams_kernel_and_its_public_function_agree(optimizer, monkeypatch):
    def train():
        kwargs = {"optimizer_class": optimizer, "optimizer_kwargs": {"weight_decay": 0.1}}
        return weights(DoubleDQN("MlpPolicy", Echo(), max_grad_norm=0.1, policy_kwargs=kwargs, **SMALL).learn(100))

    default = train()
    monkeypatch.setattr(optimizers, "CALLS_KERNEL", not optimizers.CALLS_KERNEL)
    assert np.array_equal(default, train())
