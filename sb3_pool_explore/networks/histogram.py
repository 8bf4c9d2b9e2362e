"""A Q-network that learns each value as a histogram, by classification (Farebrother et al. 2024)."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore.errors import InputError

# The bins are evenly spaced from -3 to 3, and a place x stands for the value sinh(sinh(x)). So they are fine near zero,
# where clipped rewards put values, and still reach 11,000.
_EDGE = 3.0
_BLUR = 0.75  # of a bin's width
_FEWEST_BINS = 11


def _places(logits: th.Tensor) -> th.Tensor:
    return th.linspace(-_EDGE, _EDGE, logits.shape[1], device=logits.device)


def histogram_values(logits: th.Tensor) -> th.Tensor:
    """The values of logits of shape (batch, bins, actions)."""
    return _sinh(_sinh(_places(logits) @ logits.softmax(dim=1)))


def _sinh(x: th.Tensor) -> th.Tensor:
    """Torch's own is unknown to its older ONNX exporter."""
    growth = x.exp()
    return (growth - growth.reciprocal()) / 2


def histogram_loss(logits: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """Cross-entropy to a bell curve around each target. The shapes are (batch, bins) and (batch, 1)."""
    distances = _places(logits) - targets.asinh().asinh().clamp(-_EDGE, _EDGE)
    spread = _BLUR * 2 * _EDGE / (logits.shape[1] - 1)
    return F.cross_entropy(logits, (distances.square() / (-2 * spread**2)).softmax(dim=1))


class HistogramNetwork(QNetwork):
    """It gives Q-values as SB3's network does, so ``DQN`` can use it."""

    def __init__(self, *args: Any, n_bins: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_bins = n_bins
        hidden = self.net_arch[-1] if self.net_arch else self.features_dim
        self.q_net[-1] = last = nn.Linear(hidden, n_bins * int(self.action_space.n))
        with th.no_grad():  # every action starts near zero
            last.weight.mul_(0.1)
            last.bias.zero_()

    def logits(self, obs: PyTorchObs) -> th.Tensor:
        return super().forward(obs).unflatten(1, (self.n_bins, -1))

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return histogram_values(self.logits(obs))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_bins": self.n_bins}


class HistogramPolicy(DQNPolicy):
    """``DQNPolicy`` with one more argument, ``n_bins``."""

    def __init__(self, *args: Any, n_bins: int = 51, **kwargs: Any) -> None:
        if not isinstance(n_bins, int) or n_bins < _FEWEST_BINS:
            raise InputError(f"n_bins must be a whole number of at least {_FEWEST_BINS}, not {n_bins!r}. Try 51.")
        self.n_bins = n_bins
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> QNetwork:
        arguments = self._update_features_extractor(self.net_args, features_extractor=None)
        return HistogramNetwork(n_bins=self.n_bins, **arguments).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_bins": self.n_bins}


class HistogramCnnPolicy(HistogramPolicy, CnnPolicy):
    pass


class HistogramMultiInputPolicy(HistogramPolicy, MultiInputPolicy):
    pass


def with_histograms(policy: type) -> type:
    """The policy class that takes ``n_bins``, in place of one of SB3's."""
    known = {DQNPolicy: HistogramPolicy, CnnPolicy: HistogramCnnPolicy, MultiInputPolicy: HistogramMultiInputPolicy}
    if policy not in known and not issubclass(policy, HistogramPolicy):
        raise InputError(
            f"{policy.__name__} takes no n_bins. Leave that out of policy_kwargs, or use preset('nature')."
        )
    return known.get(policy, policy)
