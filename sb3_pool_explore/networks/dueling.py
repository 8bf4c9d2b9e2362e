"""A dueling head that is saved as the ordinary last layer of a DQN."""

from typing import Any

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore.networks.forward import outputs_per_action


class DuelingHead(nn.Module):
    """Q = V + A - mean(A) (Wang et al. 2016), with V and A read from the same hidden layer.

    That is linear in the hidden layer, so the state dict holds the equal ``nn.Linear`` and loses nothing.
    """

    def __init__(self, layer: nn.Linear, n_bins: int | None) -> None:
        super().__init__()
        self._rows = (n_bins, -1) if n_bins else (-1,)  # with histograms, each bin has its own V
        self._action_dim = len(self._rows) - 1
        self.weight, self.bias = layer.weight, layer.bias
        self.value_weight = nn.Parameter(self._mean(layer.weight.detach()))
        self.value_bias = nn.Parameter(self._mean(layer.bias.detach()))

    def _mean(self, advantages: th.Tensor) -> th.Tensor:
        return advantages.unflatten(0, self._rows).mean(dim=self._action_dim)

    def _folded(self, advantages: th.Tensor, value: th.Tensor) -> th.Tensor:
        shift = (value - self._mean(advantages)).unsqueeze(self._action_dim)
        return (advantages.unflatten(0, self._rows) + shift).view_as(advantages)

    def folded(self) -> dict[str, th.Tensor]:
        return {
            "weight": self._folded(self.weight, self.value_weight),
            "bias": self._folded(self.bias, self.value_bias),
        }

    def forward(self, hidden: th.Tensor) -> th.Tensor:
        return F.linear(hidden, **self.folded())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if keep_vars:  # an exporter wants the parameters themselves
            super()._save_to_state_dict(destination, prefix, keep_vars)
        else:
            destination.update({prefix + name: tensor.detach() for name, tensor in self.folded().items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in ("weight", "bias"):
            if prefix + name in state_dict:
                state_dict.setdefault(f"{prefix}value_{name}", self._mean(state_dict[prefix + name]))
        super()._load_from_state_dict(state_dict, prefix, *args)


def make_dueling(policy: DQNPolicy) -> None:
    """Give both of the policy's networks a dueling head. Its optimiser's saved state still fits a plain DQN."""
    for network in (policy.q_net, policy.q_net_target):
        network.q_net[-1] = DuelingHead(network.q_net[-1], outputs_per_action(network))  # type: ignore[arg-type]
    head = policy.q_net.q_net[-1]
    policy.optimizer.param_groups[-1]["params"] += [head.value_weight, head.value_bias]
    save_as_plain(policy.optimizer)


def save_as_plain(optimizer: th.optim.Optimizer) -> None:
    """A copy of the optimiser has lost these hooks, and needs them again."""
    optimizer.register_state_dict_post_hook(_set_value_stream_aside)
    optimizer.register_load_state_dict_pre_hook(_restore_value_stream)


def _set_value_stream_aside(_: th.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Move the state of the two extra parameters under a key that torch ignores."""
    ids = saved["param_groups"][-1]["params"]
    saved["value_stream"] = {index: saved["state"].pop(index) for index in ids[-2:] if index in saved["state"]}
    del ids[-2:]


def _restore_value_stream(_: th.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    *others, last = saved["param_groups"]
    extra = [last["params"][-1] + 1, last["params"][-1] + 2]
    groups = [*others, last | {"params": last["params"] + extra}]
    return {"state": saved["state"] | saved.get("value_stream", {}), "param_groups": groups}
