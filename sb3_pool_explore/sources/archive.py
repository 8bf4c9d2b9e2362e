"""The policy in an SB3 ``.zip`` of any age, rebuilt from its JSON and its tensors. No pickled code runs."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.sources.reprs import read_policy_kwargs, read_space, space_kind

MAX_UNPACKED_BYTES = 2**30

Weights = dict[str, th.Tensor]

_POLICY_BY_LAYER: dict[str, Any] = {
    "quantile_net": QRDQNPolicy,
    "q_net": DQNPolicy,
    "lstm_actor": RecurrentActorCriticPolicy,
    "action_net": ActorCriticPolicy,
}
# Parts of a policy that choosing an action never uses.
_IDLE = ("q_net_target", "quantile_net_target", "value_net", "mlp_extractor.value_net", "features_extractor")


def read_archive(path: Path) -> tuple[dict[str, Any], Weights]:
    """A model file's JSON and its policy's weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(archive)
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise InputError(
                    "it is not an SB3 model: it lacks `data` or `policy.pth`. Give a file from model.save()."
                )
            data, tensors = json.loads(archive.read("data")), io.BytesIO(archive.read("policy.pth"))
        if zipfile.is_zipfile(tensors):
            _check_size(zipfile.ZipFile(tensors))
        tensors.seek(0)
        weights = th.load(tensors, map_location="cpu", weights_only=True)
        return data, {name.replace("_orig_mod.", ""): tensor.detach() for name, tensor in weights.items()}
    except (InputError, PermissionError):
        raise
    except Exception as error:  # each of zipfile, zlib, json and torch has its own ways to fail
        cause = type(error).__name__
        raise InputError(f"it is cut short, damaged or not a model ({cause}). Copy or save it again.") from error


def _check_size(archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it unpacks to {size / 2**30:.1f} GiB, past the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB. "
            "If you trust it, load it yourself and pass the live model."
        )


def build_policy(data: dict[str, Any], weights: Weights, stated_kwargs: dict[str, Any]) -> BasePolicy:
    """The policy that was saved, with only what acting needs."""
    try:
        check_discrete(space_kind(data["action_space"]))
        policy_class = _policy_class(data["policy_class"].get("__module__", ""), weights)
        observations, actions = read_space(data["observation_space"]), read_space(data["action_space"])
        kwargs = read_policy_kwargs(data.get("policy_kwargs") or {}, stated_kwargs)
        kwargs.setdefault("features_extractor_class", _default_extractor(observations, weights))
        if issubclass(policy_class, ActorCriticPolicy):
            weights, widths = _modern_actor(weights)
            kwargs |= {"net_arch": {"pi": widths, "vf": []}, "ortho_init": False}
        with th.random.fork_rng(devices=[]):
            policy = policy_class(observations, actions, float, optimizer_class=lambda *_, **__: None, **kwargs)
        used = {name: tensor for name, tensor in weights.items() if not name.startswith(_IDLE)}
        missing, unexpected = policy.load_state_dict(used, strict=False)
        stray = [name for name in (*missing, *unexpected) if not name.startswith(_IDLE)]
        if stray:
            raise RuntimeError(f"layers do not match: {', '.join(stray[:3])}")
    except InputError:
        raise
    except Exception as error:  # the file's own values reach SB3's constructors
        raise InputError(
            f"its network cannot be rebuilt ({type(error).__name__}: {error}). "
            "State its policy_kwargs, or load it yourself and pass the live model."
        ) from error
    for name in ("q_net_target", "quantile_net_target"):
        policy._modules.pop(name, None)
    return policy


def check_discrete(kind: str) -> None:
    if kind != "Discrete":
        actions = "continuous" if kind == "Box" else kind
        raise InputError(f"its actions are {actions}, but a source needs Discrete ones. Leave it out of the pool.")


def _policy_class(module: str, weights: Weights) -> Any:
    layers = {name.partition(".")[0] for name in weights}
    known = [policy for layer, policy in _POLICY_BY_LAYER.items() if layer in layers]
    if not known or not module.startswith(("stable_baselines3.", "sb3_contrib.")):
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
