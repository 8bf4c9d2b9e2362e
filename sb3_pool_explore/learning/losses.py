"""The losses, as pure functions of tensors."""

from collections.abc import Callable

import torch as th
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from torch.nn import functional as F

Criterion = Callable[[th.Tensor, th.Tensor], th.Tensor]

TD_LOSSES: dict[str, Criterion] = {"huber": F.smooth_l1_loss, "squared": F.mse_loss}


def select(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The value, or the quantiles, of one action per row. ``actions`` has shape (batch, 1)."""
    if outputs.ndim == 2:
        return outputs.gather(1, actions)
    return outputs.gather(2, actions[:, None].expand(-1, outputs.shape[1], 1)).squeeze(2)


def discounts_of(samples: ReplayBufferSamples | DictReplayBufferSamples, gamma: float) -> th.Tensor:
    """Gamma to the number of steps taken, and zero where the episode terminated."""
    return (1 - samples.dones) * (gamma if samples.discounts is None else samples.discounts)


def td_targets(rewards: th.Tensor, discounts: th.Tensor, next_outputs: th.Tensor, chooser: th.Tensor) -> th.Tensor:
    """r + discount * Q_target(s', argmax chooser). It is Double DQN when the online network is the chooser."""
    return th.addcmul(rewards, discounts, select(next_outputs, chooser.argmax(dim=1, keepdim=True)))


def without(forbidden: th.Tensor | None, values: th.Tensor) -> th.Tensor:
    """The values, with those of forbidden actions too low to be chosen."""
    return values if forbidden is None else values.masked_fill(forbidden, -th.inf)


def forbidden_loss(values: th.Tensor, forbidden: th.Tensor) -> th.Tensor:
    """Gently takes forbidden actions below all allowed ones, so that a network without its mask seldom chooses one."""
    worst = values.detach().masked_fill(forbidden, th.inf).amin(dim=1, keepdim=True)
    excess = (values - worst + 0.1 * (worst.abs() + 1)).relu() * forbidden
    return 0.1 * F.smooth_l1_loss(excess, th.zeros_like(excess))


def action_gaps(values: th.Tensor, actions: th.Tensor, forbidden: th.Tensor | None) -> th.Tensor:
    """How far each action's value is below the best."""
    return without(forbidden, values).amax(dim=1, keepdim=True) - select(values, actions)


def quantile_huber(quantiles: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """QR-DQN's loss (Dabney et al. 2018, eq. 10), in N log N operations where all pairs would take N squared.

    With S(x) the sum of max(target - x, 0)^2 / 2, the Huber losses of the targets above x sum to S(x) - S(x + 1).
    S comes from running sums of the sorted targets, and the targets below x follow by symmetry.
    """
    centre = targets.mean(dim=1, keepdim=True)  # keeps the running sums small enough for fp32
    x, targets = quantiles - centre, (targets - centre).sort(dim=1).values
    powers = th.stack([th.ones_like(targets), targets, targets.square()])
    running = F.pad(powers.cumsum(dim=2), (1, 0))
    points = th.cat([x - 1, x, x + 1], dim=1)
    lower = running.gather(2, th.searchsorted(targets, points.detach()).expand(3, -1, -1))

    def half_squares(count: th.Tensor, total: th.Tensor, squares: th.Tensor) -> tuple[th.Tensor, ...]:
        return (squares / 2 + points * (points * count / 2 - total)).chunk(3, dim=1)

    far_below, below, _ = half_squares(*lower)
    _, above, far_above = half_squares(*(running[:, :, -1:] - lower))
    levels = (th.arange(x.shape[1], device=x.device) + 0.5) / x.shape[1]
    return (levels * (above - far_above) + (1 - levels) * (below - far_below)).sum(dim=1).mean() / targets.shape[1]


def td_pull(predicted: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """About how hard the TD loss pulls on one sample. Imitation is weighted by it, so one weight suits every task."""
    return (predicted - targets).abs().clamp(max=1).sum(dim=1).mean()


def imitation_loss(values: th.Tensor, actions: th.Tensor, temperature: float = 0.1) -> th.Tensor:
    """Cross-entropy from the softmax of the action values to a teacher's actions."""
    return F.cross_entropy(values / temperature, actions)
