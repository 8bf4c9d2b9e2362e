"""Tells whether a module, which may be the user's own, does nothing but apply plain layers in turn."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore.networks.compact import Peaks, Places, SideBySide, WhitenedPatches

ACTIVATIONS = (nn.Tanh, nn.ELU, nn.GELU, nn.LeakyReLU, nn.SiLU, nn.ReLU)

_POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d)
_PLAIN_LAYERS = (nn.Conv2d, nn.Linear, nn.LayerNorm, nn.Flatten, WhitenedPatches, Peaks, Places, *_POOLS, *ACTIVATIONS)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# A `forward` that names anything but these and its layers may depend on state, or change it.
_PLAIN_NAMES = {"F", "th", "torch", "nn", "functional", "relu", "flatten", "view", "reshape", "size", "shape"}


class _NotAStack(Exception):
    pass


class _Batch:
    """The size of the batch, on which nothing may depend."""

    def __eq__(self, _: object) -> bool:
        raise _NotAStack


class _Trace:
    """Goes through ``forward`` in a tensor's place. Any use of it that is not defined here raises an error."""

    shape = (_Batch(),)

    def __init__(self, *layers: nn.Module) -> None:
        self.layers, self.is_used = layers, False

    def then(self, layer: nn.Module) -> "_Trace":
        if self.is_used:
            raise _NotAStack
        self.is_used = True
        return _Trace(*self.layers, layer)

    def size(self, dim: int) -> object:
        return self.shape[dim]

    def relu(self) -> "_Trace":
        return self.then(nn.ReLU())

    def flatten(self, start_dim: int) -> "_Trace":
        return self.then(nn.Flatten(start_dim))

    def view(self, *shape: object) -> "_Trace":
        if shape[0] is not self.shape[0] or shape[1:] != (-1,):
            raise _NotAStack
        return self.flatten(1)

    reshape = view

    @classmethod
    def __torch_function__(cls, function: Callable, _: object, args: tuple, kwargs: dict | None = None) -> "_Trace":
        if function is th.flatten:
            return cls.flatten(*args, **kwargs or {})
        if function not in (F.relu, th.relu):
            raise _NotAStack
        return cls.relu(args[0])


def layers_of(module: nn.Module) -> list[nn.Module]:
    """The layers in order, or none if the module does anything else."""
    try:
        trace = _through(module, _Trace())
        return [] if trace.is_used else list(trace.layers)
    except Exception:  # the user's code may fail on a trace in any way
        return []


def _through(module: nn.Module, trace: _Trace) -> _Trace:
    if "forward" in vars(module) or any(getattr(module, hooks) for hooks in _HOOKS):
        raise _NotAStack
    if type(module) in _PLAIN_LAYERS and getattr(module, "padding_mode", "zeros") == "zeros":
        return trace.then(module)
    if type(module) is SideBySide and all(map(layers_of, module)):
        return trace.then(module)
    if type(module) is nn.Sequential:
        for layer in module:
            trace = _through(layer, trace)
        return trace
    forward = type(module).forward
    parts = {name: partial(_through, part) for name, part in module._modules.items() if part is not None}
    if forward.__closure__ or not set(forward.__code__.co_names) <= parts.keys() | _PLAIN_NAMES:
        raise _NotAStack
    return forward(SimpleNamespace(**parts), trace)
