"""The parts of the Atari preset: its network, histograms, advantage learning and orthogonal steps."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import SMALL, Echo, images, weights
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.dqn.policies import CnnPolicy
from torch.nn import functional as F

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, load_source, preset
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.compact import CompactCNN, Places, WhitenedPatches, halved
from sb3_pool_explore.networks.forward import action_values, bind, is_standard, networks_of
from sb3_pool_explore.networks.histogram import histogram_loss, histogram_values
from sb3_pool_explore.networks.weights import steps_orthogonalized


def compact(algorithm=PoolDQN, space=None, **changes):
    settings = preset("pool_qrdqn" if algorithm is PoolQRDQN else "atari") | {"steps_per_update": 4, "batch_size": 8}
    return algorithm("CnnPolicy", Echo(space=space or images()), **settings | SMALL | changes)


def pictures(model, count=5):
    return np.array([model.observation_space.sample() for _ in range(count)])


def values(model, batch):
    return model.q_net(th.as_tensor(batch, device=model.device)).detach().cpu()


@given(st.integers(2, 9), st.integers(2, 9))
def test_bytes_and_floats_are_halved_alike(height, width):
    pixels = th.randint(256, (3, 2, height, width), dtype=th.uint8, generator=th.Generator().manual_seed(0))
    expected = ((F.avg_pool2d(pixels.double(), 2, divisor_override=1) + 2) // 4).to(th.uint8)
    assert th.equal(halved(pixels), expected)
    th.testing.assert_close(halved(pixels / 255 * 255), expected.float())


@pytest.mark.parametrize("size", [84, 45, 36, 64])
def test_no_edge_of_the_picture_is_out_of_sight(size):
    th.manual_seed(0)
    batch = th.rand(64, 4, size, size, requires_grad=True)
    CompactCNN(images(4, size))(batch).sum().backward()
    seen = size // 4 * 4
    assert batch.grad.abs().sum(dim=(0, 1))[:seen, :seen].all()


@given(st.integers(0, 3), st.integers(0, 5), st.sampled_from([th.float32, th.bfloat16]))
def test_places_tell_each_channels_own_spot_and_one_between_two_cells(row, column, dtype):
    maps = th.zeros(1, 3, 4, 7, dtype=dtype)
    maps[0, 0, row, column] = maps[0, 1, row, column : column + 2] = 10
    rows, columns = Places(4, 7)(maps).view(2, 3).tolist()
    assert rows == pytest.approx([row - 1.5, row - 1.5, 0], abs=0.01)
    assert columns == pytest.approx([column / 2 - 1.5, column / 2 - 1.25, 0], abs=0.01)


def test_a_hook_inside_a_branch_is_not_passed_over():
    network = compact().q_net
    network.features_extractor.cnn[-1][0][2].register_forward_hook(lambda *_: None)
    assert not is_standard(network)


def test_fitting_finds_the_background_and_evens_out_the_patches():
    th.manual_seed(0)
    background = th.randint(100, (2, 20, 20), dtype=th.uint8)
    sprites = F.interpolate((th.rand(200, 2, 5, 5) < 0.2).byte() * 100, scale_factor=4)
    layer = WhitenedPatches((2, 40, 40), 3)
    assert layer.is_new()
    layer.fit(background + sprites)
    assert th.equal(layer.background, background.float()) and not layer.is_new()
    patches = F.unfold(sprites.float(), 4, stride=2).transpose(1, 2).flatten(0, 1)
    before, after = (th.linalg.svdvals(one) for one in (patches, patches @ layer.whitening))
    assert before[0] / before[7] > 4 and after[0] / after[7] < 1.3
    assert (patches @ layer.whitening).square().mean().sqrt() == pytest.approx(0.5, abs=0.01)


def test_a_screen_that_never_changes_can_be_fitted():
    layer = WhitenedPatches((1, 40, 40), 3)
    layer.fit(th.zeros(4, 1, 40, 40, dtype=th.uint8))
    assert layer.whitening.isfinite().all()


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
@pytest.mark.parametrize("space", [images(), images(3, 45)])
def test_the_fast_pass_on_replays_pictures_equals_the_networks_on_whole_ones(algorithm, space):
    model = compact(algorithm, space, device="cpu").learn(70)
    (network, target), batch = networks_of(model.policy), th.as_tensor(pictures(model))
    assert is_standard(network) and model.replay_buffer.sample(1).observations.shape[1:] == halved(batch).shape[1:]
    assert network.features_extractor.patches.background.any()
    assert all(map(th.equal, network.buffers(), target.buffers()))
    expected = network(batch) if algorithm is PoolDQN else network(batch).mean(dim=1)
    for given_batch in (batch, halved(batch)):
        th.testing.assert_close(action_values(network, bind(network, th.float32)(given_batch)), expected)


def test_bf16_gives_nearly_the_outputs_and_gradients_of_fp32():
    model = compact(device="cpu").learn(70)
    network, batch, found = model.q_net, th.as_tensor(pictures(model, 16)), []
    for dtype in (th.float32, th.bfloat16):
        outputs = bind(network, dtype)(batch)
        (gradient,) = th.autograd.grad(outputs.square().sum(), network.features_extractor.cnn[3].weight)
        found.append((outputs.flatten(), gradient.flatten()))
    assert all(F.cosine_similarity(*pair, dim=0) > 0.98 and not th.equal(*pair) for pair in zip(*found, strict=True))


def test_it_learns_and_its_file_plays_alike_in_dqn_as_a_source_and_as_a_start(device):
    model = compact(gamma=0.1, n_steps=1, exploration_final_eps=0.5, learning_rate=3e-3).learn(300)
    batch = pictures(model)
    assert model.predict(batch, deterministic=True)[0].tolist() == [2] * 5
    model.save("model")
    env = Echo(space=images())
    for other in (DQN.load("model"), PoolDQN.load("model"), compact(init_from="model.zip")):
        th.testing.assert_close(values(other, batch), values(model, batch), rtol=1e-4, atol=1e-4)
    source = load_source("model.zip", env=env).actor.value_network
    th.testing.assert_close(source(th.as_tensor(batch)), values(model, batch), rtol=1e-4, atol=1e-4)
    assert DQN.load("model", env).learn(70)._n_updates > model._n_updates


def test_a_policy_saved_alone_opens_again():
    model = compact(device="cpu").learn(60)
    model.policy.save("policy")
    batch = pictures(model)
    again = type(model.policy).load("policy", device="cpu")
    th.testing.assert_close(again.q_net(th.as_tensor(batch)), values(model, batch))


@pytest.mark.parametrize("trainer", [DQN, PoolDQN])
def test_a_trained_first_layer_is_never_fitted_again(trainer):
    kwargs = {"features_extractor_class": CompactCNN}
    trainer("CnnPolicy", Echo(space=images()), policy_kwargs=kwargs, **SMALL).learn(60).save("model")
    model = PoolDQN.load("model", Echo(space=images()))
    before, updates = deepcopy(list(model.q_net.buffers())), model._n_updates
    assert model.learn(80)._n_updates > updates and all(map(th.equal, before, model.q_net.buffers()))


def test_halved_replay_is_refused_by_a_network_that_needs_whole_pictures():
    compact().learn(10).save_replay_buffer("halved")
    model = DoubleDQN("CnnPolicy", Echo(space=images()), **SMALL).learn(10)
    model.save_replay_buffer("whole")
    model.load_replay_buffer("halved")
    with pytest.raises(InputError, match="halved"):
        model.learn(100)
    model = compact()
    model.load_replay_buffer("whole")
    assert model.learn(60)._n_updates


@pytest.mark.parametrize("value", [-300.0, -1.0, 0.0, 0.03, 2.5, 40.0, 900.0])
def test_the_histogram_that_minimises_the_loss_has_the_targets_value(value):
    logits = th.zeros(1, 51, requires_grad=True)
    histogram_loss(logits, th.tensor([[value]])).backward()
    best = (logits.softmax(dim=1) - logits.grad).clamp(min=1e-12).log()
    assert histogram_values(best[:, :, None]).item() == pytest.approx(value, rel=0.01, abs=1e-3)


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("space", [None, spaces.Dict(a=spaces.Box(-1, 1, (4,)))])
def test_histograms_learn_the_rewards_of_vectors_and_dicts(dueling, space):
    settings = {
        "gamma": 0,
        "learning_rate": 0.01,
        "steps_per_update": 1,
        "exploration_final_eps": 1,
        "dueling": dueling,
    }
    policy = "MultiInputPolicy" if space else "MlpPolicy"
    model = DoubleDQN(policy, Echo(space=space), policy_kwargs={"n_bins": 51}, **settings | SMALL).learn(200)
    found = model.q_net(model.policy.obs_to_tensor(model.observation_space.sample())[0])
    assert found[0].tolist() == pytest.approx([0, 1, 2], abs=0.1)


def test_advantage_learning_takes_a_share_of_the_gap_off_the_target():
    settings = {"gamma": 0, "advantage_learning": 0.5, "loss": "squared", "policy_kwargs": {"net_arch": []}}
    model = DoubleDQN("MlpPolicy", Echo(n_actions=2), device="cpu", **settings)
    model.set_logger(Logger(None, []))
    model.q_net.q_net[0].bias.data = th.tensor([1.0, 5.0])
    model.replay_buffer.add(np.zeros((1, 4)), np.zeros((1, 4)), np.array([0]), np.array([10]), np.array([True]), [{}])
    model.train(1, 1)
    assert model.logger.name_to_value["train/loss"] == pytest.approx((10 - 0.5 * 4 - 1) ** 2)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_an_orthogonal_step_keeps_its_length_and_axes_and_evens_them_out(shape):
    th.manual_seed(0)
    left, _, right = th.linalg.svd(th.randn(shape), full_matrices=False)
    matrix, step = th.ones(shape), left * th.tensor([1, 0.5, 0.1, 0.03]) @ right
    with steps_orthogonalized([matrix]):
        matrix += step
    lengths = left.T @ (matrix - 1) @ right.T
    th.testing.assert_close(lengths, lengths.diag().diag(), rtol=0, atol=1e-4)
    assert lengths.norm() == pytest.approx(step.norm().item(), rel=1e-4) and lengths.max() < 2 * lengths.diag().min()


def test_orthogonal_steps_change_learning_but_move_nothing_at_a_rate_of_zero():
    assert not np.allclose(*(weights(compact(orthogonal_steps=on).learn(60)) for on in (True, False)))
    model = compact(learning_rate=0, tau=0)
    assert np.array_equal(weights(model), weights(model.learn(60)))


@pytest.mark.parametrize(
    ("policy", "settings", "words"),
    [
        ("CnnPolicy", {"policy_kwargs": {"n_bins": 1}}, "n_bins must"),
        (type("Own", (CnnPolicy,), {}), {"policy_kwargs": {"n_bins": 51}}, "Own takes no n_bins"),
        ("CnnPolicy", {"advantage_learning": 1}, "below 1"),
        ("CnnPolicy", {"cooldown_fraction": 25}, "cooldown_fraction must be from 0 to 1"),
    ],
)
def test_bad_settings_are_named(policy, settings, words):
    with pytest.raises(InputError, match=words):
        DoubleDQN(policy, Echo(space=images()), **settings | SMALL)
