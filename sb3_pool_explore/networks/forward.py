"""SB3's Q-networks, run faster. The parameters stay as SB3 made them: precision and layout change per pass."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.qrdqn.policies import QRDQNPolicy, QuantileNetwork
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore.errors import unknown
from sb3_pool_explore.networks.compact import SideBySide, WhitenedPatches
from sb3_pool_explore.networks.histogram import HistogramNetwork, histogram_values
from sb3_pool_explore.networks.stacks import ACTIVATIONS, layers_of

Forward = Callable[..., th.Tensor]
ValueNetwork = QNetwork | QuantileNetwork

_PRECISIONS = {"bf16": th.bfloat16, "fp32": th.float32}
_SAMPLED_VALUES = 64


def compute_dtype(precision: str, device: th.device) -> th.dtype:
    """The type for convolutions. ``auto`` is bf16 where the hardware has instructions for it."""
    if precision == "auto":
        on_cpu = device.type == "cpu" and _cpu_has_bf16()
        on_gpu = device.type == "cuda" and th.cuda.is_bf16_supported(including_emulation=False)
        return th.bfloat16 if on_cpu or on_gpu else th.float32
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, ["auto", *_PRECISIONS])
    return _PRECISIONS[precision]


def _cpu_has_bf16() -> bool:
    if hasattr(th.cpu, "get_capabilities"):
        return bool(th.cpu.get_capabilities().get("avx512_bf16"))
    return th.cpu._is_avx512_bf16_supported()  # all that torch 2.8 to 2.10 have


def head_of(network: ValueNetwork) -> nn.Sequential:
    """The layers after the features extractor."""
    return network.quantile_net if isinstance(network, QuantileNetwork) else network.q_net


def networks_of(policy: BasePolicy) -> tuple[ValueNetwork, ValueNetwork]:
    """The online network and the target network."""
    if isinstance(policy, QRDQNPolicy):
        return policy.quantile_net, policy.quantile_net_target
    assert isinstance(policy, DQNPolicy)
    return policy.q_net, policy.q_net_target


def outputs_per_action(network: ValueNetwork) -> int | None:
    """The number of quantiles or bins, for a network whose outputs have shape (batch, that number, actions)."""
    if isinstance(network, HistogramNetwork):
        return network.n_bins
    return network.n_quantiles if isinstance(network, QuantileNetwork) else None


def action_values(network: ValueNetwork, outputs: th.Tensor) -> th.Tensor:
    """Q-values from the outputs of its :func:`bind` or :class:`Binding`."""
    return histogram_values(outputs) if isinstance(network, HistogramNetwork) else _over_quantiles(outputs)


def _over_quantiles(outputs: th.Tensor) -> th.Tensor:
    return outputs.mean(dim=1) if outputs.ndim == 3 else outputs


@th.no_grad()
def values_of(network: nn.Module, observations: Any) -> th.Tensor:
    """Q-values by the network's own ``forward``."""
    return _over_quantiles(network(observations))


def predicted_values(policy: BasePolicy, observation: Any) -> tuple[np.ndarray, bool]:
    """The Q-values for anything that ``predict`` takes, with a row for each, and whether that was a batch."""
    policy.set_training_mode(False)
    tensor, is_batch = policy.obs_to_tensor(observation)
    network = policy.get_submodule("quantile_net" if isinstance(policy, QRDQNPolicy) else "q_net")
    return values_of(network, tensor).cpu().numpy(), is_batch


def is_standard(network: nn.Module) -> bool:
    """Whether it has only layers that we know (no user code, dropout or batch statistics), on a device that we do."""
    if type(network) not in (QNetwork, QuantileNetwork, HistogramNetwork) or network.activation_fn not in ACTIVATIONS:
        return False
    space, extractor = network.observation_space, network.get_submodule("features_extractor")
    if not isinstance(space, spaces.Box) or network.device.type not in ("cpu", "cuda"):
        return False
    if type(extractor) is FlattenExtractor:
        return len(space.shape) in (1, 2)
    layers = layers_of(extractor) if network.normalize_images and is_image_space(space) else []
    return bool(layers) and isinstance(layers[0], nn.Conv2d)


def bind(network: ValueNetwork, dtype: th.dtype) -> Forward:
    """A standard network's values, quantiles or logits, with its present weights. Gradients reach the parameters.

    A convolutional extractor runs channels-last in ``dtype``. The head is always fp32, since the gaps between
    action values are often finer than bf16 can show.
    """
    extractor = network.features_extractor
    layers: list[Forward]
    if isinstance(extractor, FlattenExtractor):
        is_flat = len(network.observation_space.shape or ()) == 1
        layers = [] if is_flat else [partial(th.flatten, start_dim=1)]
    else:
        first, *rest = layers_of(extractor)
        assert isinstance(first, nn.Conv2d)
        layers = [_bind_pixel_layer(first, network.observation_space.shape or (), dtype), *_bind_all(rest, dtype)]
    layers += [th.Tensor.float, *_bind_all(head_of(network), th.float32)]
    if count := outputs_per_action(network):
        layers.append(partial(th.unflatten, dim=1, sizes=(count, -1)))
    return partial(_in_turn, layers)


def _in_turn(layers: list[Forward], values: th.Tensor) -> th.Tensor:
    for layer in layers:
        values = layer(values)
    return values


class Binding:
    """Gives a network's forward function, and binds a standard one anew only when its weights have changed.

    A change is seen in a sample of each parameter's values, since SB3's target update leaves no other trace.

    :param reuse: False under a CUDA graph, which must hold the conversion of the weights itself.
    """

    def __init__(self, network: ValueNetwork, dtype: th.dtype, reuse: bool) -> None:
        self._network, self._dtype, self._reuse = network, dtype, reuse
        self._forward: Forward | None = None
        # Without convolutions nothing is converted, so one binding reads the live weights for good.
        self._lasting = not is_standard(network) or isinstance(network.features_extractor, FlattenExtractor)
        if not is_standard(network):  # the user's code may write to its input, which is still needed
            outputs = network.logits if isinstance(network, HistogramNetwork) else network
            self._forward = lambda observations: outputs(deepcopy(observations))
        elif self._lasting:
            self._forward = bind(network, dtype)
        else:
            flat = [tensor.detach().view(-1) for tensor in network.features_extractor.parameters()]
            self._samples = [values[:: 1 + len(values) // _SAMPLED_VALUES] for values in flat]
            self._bound_samples = th.cat(self._samples)

    def __call__(self) -> Forward:
        if self._forward and (self._lasting or th.equal(self._bound_samples, th.cat(self._samples))):
            return self._forward
        if not self._reuse:
            return bind(self._network, self._dtype)
        with th.enable_grad():  # the binding that acts also serves the next gradient step
            self._forward, self._bound_samples = bind(self._network, self._dtype), th.cat(self._samples)
        return self._forward

    def expire(self) -> None:
        """Say that a gradient step has used up the binding."""
        if not self._lasting:
            self._forward = None


def _bind_all(layers: Iterable[nn.Module], dtype: th.dtype, may_overwrite: bool = True) -> list[Forward]:
    """A ReLU works in place after a layer with weights, whose gradient does not need its output."""
    bound: list[Forward] = []
    for layer in layers:
        bound.append(th.relu_ if type(layer) is nn.ReLU and may_overwrite else _bind(layer, dtype))
        may_overwrite = type(layer) in (nn.Conv2d, nn.Linear, nn.LayerNorm)
    return bound


def _bind(layer: nn.Module, dtype: th.dtype) -> Forward:
    if type(layer) is nn.Linear:
        return partial(F.linear, weight=layer.weight.to(dtype), bias=_cast(layer.bias, dtype))
    if type(layer) is nn.Conv2d:
        return _convolution(layer.weight, layer, layer.stride, dtype)
    if type(layer) is nn.LayerNorm:
        return lambda values: layer.forward(values.float()).to(dtype)
    if type(layer) is SideBySide:
        branches = [_bind_all(layers_of(branch), dtype, may_overwrite=False) for branch in layer]
        return lambda values: th.cat([_in_turn(branch, values) for branch in branches], dim=1)
    return layer.forward


def _cast(bias: th.Tensor | None, dtype: th.dtype) -> th.Tensor | None:
    return None if bias is None else bias.to(dtype)


def _convolution(weight: th.Tensor, layer: nn.Conv2d, stride: int | tuple[int, ...], dtype: th.dtype) -> Forward:
    weight = weight.to(dtype, memory_format=th.channels_last)
    options = {"stride": stride, "padding": layer.padding, "dilation": layer.dilation, "groups": layer.groups}
    return partial(F.conv2d, weight=weight, bias=_cast(layer.bias, dtype), **options)


def _bind_pixel_layer(layer: nn.Conv2d, shape: tuple[int, ...], dtype: th.dtype) -> Forward:
    """The first convolution, on raw bytes. The division by 255 moves into its weights.

    At stride 4, each 4x4 block of pixels becomes 16 channels and the stride becomes 1. That is the same function, in a
    shape that oneDNN and cuDNN run faster.
    """
    if isinstance(layer, WhitenedPatches):
        convolve = _convolution(layer.pixel_weight(), layer, layer.stride, dtype)
        background = _channels_last(layer.background[None], dtype)
        return lambda pixels: convolve(_channels_last(layer.small(pixels), dtype).sub_(background))
    weight = layer.weight / 255
    is_blocked = (layer.stride, layer.padding, layer.dilation, layer.groups) == ((4, 4), (0, 0), (1, 1), 1)
    if not is_blocked or shape[1] % 4 or shape[2] % 4:
        convolve = _convolution(weight, layer, layer.stride, dtype)
        return lambda pixels: convolve(_channels_last(pixels, dtype))
    below, beside = (-size % 4 for size in layer.kernel_size)
    convolve = _convolution(F.pixel_unshuffle(F.pad(weight, (0, beside, 0, below)), 4), layer, 1, dtype)
    return lambda pixels: convolve(_blocks_to_channels(pixels).to(dtype))


def _channels_last(pixels: th.Tensor, dtype: th.dtype) -> th.Tensor:
    """A copy, made in half the time that ``to`` takes."""
    return th.stack(pixels.unbind(1), dim=3).to(dtype).permute(0, 3, 1, 2)


def _blocks_to_channels(pixels: th.Tensor) -> th.Tensor:
    """``pixel_unshuffle(pixels, 4)`` in channels-last order, moving four pixels at a time as one 32-bit word."""
    batch, channels, height, width = pixels.shape
    words = pixels.to(th.uint8).contiguous().view(-1).view(th.int32).view(batch, channels, height // 4, 4, width // 4)
    words = words.transpose(2, 3).reshape(batch, channels * 4, height // 4, width // 4)
    return words.contiguous(memory_format=th.channels_last).permute(0, 2, 3, 1).view(th.uint8).permute(0, 3, 1, 2)
