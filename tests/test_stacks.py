"""A user's own extractor gets the fast pass if it is a plain stack of layers, and only then."""

import pytest
import torch as th
from helpers import SMALL, Echo, images
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore import DoubleDQN
from sb3_pool_explore.networks.forward import bind, is_standard

NOISY = False


class Stack(BaseFeaturesExtractor):
    def __init__(self, space, layers=lambda: [nn.Conv2d(4, 4, 8, 4)]):
        super().__init__(space, 8)
        self.cnn = nn.Sequential(*layers())
        self.linear = nn.Linear(self.cnn(th.zeros(1, *space.shape)).numel(), 8)
        self.scale = 1

    def forward(self, x):
        return self.linear(th.flatten(self.cnn(x), 1))


def network_with(extractor=Stack, **kwargs):
    kwargs = {"features_extractor_class": extractor, "features_extractor_kwargs": kwargs}
    return DQN("CnnPolicy", Echo(space=images()), policy_kwargs=kwargs, device="cpu", **SMALL).q_net


def assert_same_function(network):
    batch = th.randint(256, (3, 4, 36, 36), dtype=th.uint8)
    assert is_standard(network)
    ours, theirs = bind(network, th.float32)(batch), network(batch)
    th.testing.assert_close(ours, theirs)
    th.testing.assert_close(*(th.autograd.grad(out.square().sum(), network.parameters()) for out in (ours, theirs)))
    th.testing.assert_close(bind(network, th.bfloat16)(batch), theirs, rtol=0, atol=2e-2)


convolutions = st.fixed_dictionaries(
    {
        "kernel_size": st.sampled_from([3, 4, (8, 3)]),
        "stride": st.sampled_from([4, 1, 2]),
        "padding": st.sampled_from([0, 1]),
        "dilation": st.sampled_from([1, 2]),
        "groups": st.sampled_from([1, 2]),
        "bias": st.booleans(),
    }
)
others = st.sampled_from(
    [nn.ReLU, nn.Tanh, nn.GELU, lambda: nn.MaxPool2d(3, 2, 1), lambda: nn.Conv2d(4, 4, 3, padding="same", bias=False)]
)


@given(convolutions, st.lists(others, max_size=4))
def test_any_stack_gives_the_same_values_and_gradients(first, rest):
    assert_same_function(network_with(layers=lambda: [nn.Conv2d(4, 4, **first), *(make() for make in rest)]))


def by_view(self, x):
    x = F.relu(self.cnn(x))
    return th.relu(self.linear(x.view(x.size(0), -1)))


def by_reshape(self, x):
    return self.linear(self.cnn(x).relu().reshape(x.shape[0], -1))


@pytest.mark.parametrize("forward", [by_view, by_reshape])
def test_the_usual_ways_to_write_forward_are_understood(forward):
    assert_same_function(network_with(type("Own", (Stack,), {"forward": forward})))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.linear(self.cnn(x - 0.5).flatten(1)),
        lambda self, x: self.linear(self.cnn(x).flatten(1)) + self.linear(self.cnn(x).flatten(1)),
        lambda self, x: self.linear(self.cnn(x).flatten(1)).relu() if self.scale else None,
        lambda self, x: self.linear(self.cnn(x * 2 if NOISY else x).flatten(1)),
        lambda self, x: self.linear(self.cnn(x).flatten(1)).relu() if self.training else None,
        lambda self, x: self.linear(self.cnn(x).flatten(1)) if x.size(0) == 1 else self.cnn(x),
        lambda self, x: self.linear(self.cnn(x).view(-1, 256)),
        lambda self, x: self.linear(self.cnn(x).view(x.shape[0], x.shape[1])),
        lambda self, x: (F.relu(x, True), self.linear(self.cnn(x).flatten(1)))[1],
        lambda self, x: (y := self.linear(self.cnn(x).flatten(1)), F.relu(y, inplace=True))[0],
    ],
)
def test_any_other_forward_runs_as_it_is_written(forward):
    assert not is_standard(network_with(type("Own", (Stack,), {"forward": forward})))


@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")]
)
def test_a_layer_that_is_not_plain_is_left_to_torch(layer):
    assert not is_standard(network_with(layers=lambda: [nn.Conv2d(4, 4, 8, 4), layer]))


def test_a_hook_on_a_layer_of_sb3s_own_network_is_called():
    model, calls = DoubleDQN("CnnPolicy", Echo(space=images()), **SMALL), []
    model.q_net.features_extractor.cnn[0].register_forward_hook(lambda *_: calls.append(1))
    assert model.learn(60)._n_updates and calls
