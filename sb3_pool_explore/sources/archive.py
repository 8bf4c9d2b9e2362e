"""The policy in an SB3 ``.zip`` of any age, rebuilt from its JSON and its tensors. No pickled code runs."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.histogram import HistogramPolicy, with_histograms
from sb3_pool_explore.sources.actors import IDLE_PARTS
from sb3_pool_explore.sources.reprs import read_action_space, read_policy_kwargs, read_space

MAX_UNPACKED_BYTES = 2**30

Weights = dict[str, th.Tensor]

_POLICY_BY_LAYER: dict[str, Any] = {
    "quantile_net": QRDQNPolicy,
    "q_net": DQNPolicy,
    "lstm_actor": RecurrentActorCriticPolicy,
    "action_net": ActorCriticPolicy,
    "actor.log_std": SACPolicy,  # TQC has the same actor
    "actor.mu": TD3Policy,
}
_ALIASES = 4  # a network's weights may be there again as a target network, a critic or a shared extractor
_LAYER_COST = 1000  # each parameter counts as this many values more, which bounds the number of layers


def read_archive(path: Path) -> tuple[dict[str, Any], Weights]:
    """A model file's JSON and its policy's weights."""
    with _opened(path) as archive:
        data, weights = json.loads(_member(archive, "data")), _tensors(_member(archive, "policy.pth"))
        _check_size(
            sum(tensor.numel() for tensor in weights.values()), _ALIASES * archive.getinfo("policy.pth").file_size
        )
        return dict(data), {name.replace("_orig_mod.", ""): tensor.detach() for name, tensor in weights.items()}


def read_optimizer(path: Path) -> dict[str, Any] | None:
    """The state of a model file's optimiser, if it has that."""
    with _opened(path) as archive:
        name = "policy.optimizer.pth"
        return _tensors(_member(archive, name)) if name in archive.namelist() else None


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()), MAX_UNPACKED_BYTES)
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise InputError(
                    "it is not an SB3 model: it lacks `data` or `policy.pth`. Give a file from model.save()."
                )
            yield archive
    except (InputError, PermissionError):
        raise
    except Exception as error:  # each of zipfile, zlib, json and torch has its own ways to fail
        cause = type(error).__name__
        raise InputError(f"it is cut short, damaged or not a model ({cause}). Copy or save it again.") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than its stated size, which may be false. For other compressions zipfile cannot hold to that."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("it is compressed in a way that SB3 never uses. Give the file as model.save() wrote it.")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _tensors(content: bytes) -> dict[str, Any]:
    if zipfile.is_zipfile(io.BytesIO(content)):  # torch never compresses its own archive
        _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()), len(content))
    return th.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"it unpacks to {size / 2**20:,.0f} MiB, past the limit of {limit / 2**20:,.1f} MiB. "
            "If you trust it, load it yourself and pass the live model."
        )


@contextmanager
def _no_larger_than(weights: Weights) -> Iterator[None]:
    """Stop building a network that its file could not fill. A layer's memory is untouched when it is registered."""
    allowance = _ALIASES * sum(tensor.numel() + _LAYER_COST for tensor in weights.values()) + 10**6

    def charge(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal allowance
        allowance -= _LAYER_COST + (0 if nn.parameter.is_lazy(parameter) else parameter.numel())
        if allowance < 0:
            raise RuntimeError("its policy_kwargs ask for more weights than it holds")

    with register_module_parameter_registration_hook(charge):
        yield


def _no_optimizer(*_: object, **__: object) -> None:
    pass


def build_policy(data: dict[str, Any], weights: Weights, stated_kwargs: dict[str, Any]) -> BasePolicy:
    """The policy that was saved, with only what acting needs."""
    try:
        policy_class = _policy_class(data["policy_class"].get("__module__", ""), weights)
        observations, actions = read_space(data["observation_space"]), read_action_space(data["action_space"])
        kwargs = read_policy_kwargs(data.get("policy_kwargs") or {}, stated_kwargs)
        policy_class = with_histograms(policy_class) if "n_bins" in kwargs else policy_class
        kwargs.setdefault("features_extractor_class", _default_extractor(observations, weights))
        if issubclass(policy_class, ActorCriticPolicy):
            weights, widths = _modern_actor(weights)
            kwargs |= {"net_arch": {"pi": widths, "vf": []}, "ortho_init": False, "use_sde": bool(data.get("use_sde"))}
        elif issubclass(policy_class, SACPolicy | TD3Policy):
            kwargs = {key: value for key, value in kwargs.items() if key != "n_quantiles"} | {"n_critics": 1}
        with th.random.fork_rng(devices=[]), _no_larger_than(weights):
            policy = policy_class(observations, actions, float, optimizer_class=_no_optimizer, **kwargs)
        used = {name: tensor for name, tensor in weights.items() if not name.startswith(IDLE_PARTS)}
        missing, unexpected = policy.load_state_dict(used, strict=False)
        stray = [name for name in (*missing, *unexpected) if not name.startswith(IDLE_PARTS)]
        if stray:
            raise RuntimeError(f"layers do not match: {', '.join(stray[:3])}")
    except InputError:
        raise
    except Exception as error:  # the file's own values reach SB3's constructors
        raise InputError(
            f"its network cannot be rebuilt ({type(error).__name__}: {error}). "
            "State its policy_kwargs, or load it yourself and pass the live model."
        ) from error
    for name in ("q_net_target", "quantile_net_target", "actor_target", "critic_target"):
        policy._modules.pop(name, None)
    return policy


def _policy_class(module: str, weights: Weights) -> Any:
    known = [policy for layer, policy in _POLICY_BY_LAYER.items() if any(name.startswith(layer) for name in weights)]
    if not known or not module.startswith(("stable_baselines3.", "sb3_contrib.", HistogramPolicy.__module__)):
        raise InputError(
            f"its policy class (from {module}) is not one we know. Load it yourself and pass the live model."
        )
    return known[0]


def _default_extractor(observations: spaces.Space, weights: Weights) -> type:
    if isinstance(observations, spaces.Dict):
        return CombinedExtractor
    return NatureCNN if any("features_extractor.cnn." in name for name in weights) else FlattenExtractor


def _modern_actor(weights: Weights) -> tuple[Weights, list[int]]:
    """An actor-critic's weights under today's names, and the widths of its actor's layers.

    Before SB3 1.8 the actor began with layers shared with the critic; before 1.7 there was one extractor.
    """
    layers = [
        name.removesuffix("weight")
        for part in ("shared_net", "policy_net")
        for name in weights
        if name.startswith(f"mlp_extractor.{part}.") and name.endswith("weight") and weights[name].ndim == 2
    ]
    modern = {name: tensor for name, tensor in weights.items() if not name.startswith(tuple(layers))}
    for index, layer in enumerate(layers):
        modern |= {f"mlp_extractor.policy_net.{2 * index}.{kind}": weights[layer + kind] for kind in ("weight", "bias")}
    for name in [name for name in weights if name.startswith("features_extractor.")]:
        modern = {f"pi_{name}": weights[name], f"vf_{name}": weights[name]} | modern
    return modern, [len(weights[layer + "bias"]) for layer in layers]
