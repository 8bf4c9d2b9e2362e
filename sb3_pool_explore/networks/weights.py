"""Where a network's weights start (centred, or from a source), and how their steps are shaped."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import ValueNetwork

_FIRST_LAYER_GAIN = 4  # sprites cover a small part of a filter, so little of the picture is left once it is centred
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 4
_TINY = 1e-20


def trainable_layers(extractor: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    layers = [layer for layer in extractor.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    return [layer for layer in layers if layer.weight.requires_grad]


def filters_of(layer: nn.Conv2d | nn.Linear) -> th.Tensor:
    """A view of the weights, with one row per filter or unit."""
    return layer.weight.detach().view(len(layer.weight), -1)


def start_centered(policy: BasePolicy, network: ValueNetwork) -> None:
    """Give the extractor orthogonal filters that each sum to zero, so that a flat background excites none of them.

    A pretrained layer is left alone. It is told by coming out the same when the extractor is built again.
    """
    with th.random.fork_rng(devices=[]):
        again = trainable_layers(policy.make_features_extractor())
    for index, (layer, twin) in enumerate(zip(trainable_layers(network.features_extractor), again, strict=True)):
        if not th.equal(layer.weight.cpu(), twin.weight.cpu()):
            BasePolicy.init_weights(twin, gain=math.sqrt(2))  # on the CPU: mps has no QR, and a seed gives one start
            filters = filters_of(twin)
            filters.sub_(filters.mean(dim=1, keepdim=True)).mul_(1 if index else _FIRST_LAYER_GAIN)
            layer.load_state_dict(twin.state_dict())


@contextmanager
def means_kept(layers: list[th.Tensor]) -> Iterator[None]:
    """Undo any change in a filter's mean weight.

    Pixels and ReLU outputs are all positive, so Adam tends to move all of a filter's weights the same way. That
    swamps the picture and kills units, unless the learning rate is too low to learn quickly.
    """
    before = [filters.mean(dim=1, keepdim=True) for filters in layers]
    yield
    for filters, means in zip(layers, before, strict=True):
        filters.sub_(filters.mean(dim=1, keepdim=True) - means)


@contextmanager
def steps_orthogonalized(layers: list[th.Tensor]) -> Iterator[None]:
    """Make each matrix's change about equally large in all of its directions, and keep its length.

    This is Muon's idea (Jordan et al. 2024), applied to the step of whatever optimiser made the change.
    """
    before = [filters.clone() for filters in layers]
    yield
    for filters, old in zip(layers, before, strict=True):
        step = filters - old
        length = step.norm()
        even = _orthogonalized(step / length.clamp(min=_TINY))
        filters.copy_(old.addcmul_(even, length / even.norm().clamp(min=_TINY)))


def _orthogonalized(matrix: th.Tensor) -> th.Tensor:
    """Newton-Schulz steps, which take singular values between 0 and 1 to near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = th.addmm(matrix, th.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def carry_weights(
    source: ValueNetwork, network: ValueNetwork, donors: np.ndarray, features: list[int | None] | None
) -> None:
    """Copy a source's weights into a network of its architecture. Action i takes the head of action ``donors[i]``.

    :param features: The network's input for each of the source's, if they differ. Its others start without weight.
    """
    weights, own = _weights_for_actions(source, donors), network.state_dict()
    first = next(iter(weights))
    if features and first in own and weights[first].shape[1:] == (len(features),):
        wiring = [[float(index == column) for column in range(own[first].shape[1])] for index in features]
        weights[first] = weights[first] @ weights[first].new_tensor(wiring)
    for name in (*own, *weights):
        shapes = [tuple(state[name].shape) if name in state else "absent" for state in (weights, own)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"its layer {name} is {shapes[0]} where the learner's is {shapes[1]}. "
                "Give the learner the source's algorithm and observations, and leave the network out of policy_kwargs."
            )
    network.load_state_dict(weights)


def fitting_weights(source: ValueNetwork, network: ValueNetwork, donors: np.ndarray) -> dict[str, th.Tensor]:
    """What :func:`carry_weights` would copy, up to the first layer that does not fit."""
    builds = [(one.activation_fn, type(one.features_extractor), one.normalize_images) for one in (source, network)]
    if builds[0] != builds[1]:  # weights of equal shapes might then mean other things
        return {}
    weights, own = _weights_for_actions(source, donors), network.state_dict()
    fitting = takewhile(lambda name: name in weights and weights[name].shape == own[name].shape, own)
    return {name: weights[name] for name in fitting}


def _weights_for_actions(source: ValueNetwork, donors: np.ndarray) -> dict[str, th.Tensor]:
    weights, n_actions = source.state_dict(), int(source.action_space.n)
    for name in list(weights)[-2:]:  # the last layer's weight and bias; a quantile head repeats the actions
        weights[name] = weights[name].unflatten(0, (-1, n_actions))[:, th.as_tensor(donors)].flatten(0, 1)
    return weights
