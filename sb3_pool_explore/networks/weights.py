"""Where a network's first weights come from: a better random start, or a source."""

import math
from functools import partial

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import ValueNetwork


def orthogonal_extractor(network: ValueNetwork) -> None:
    """Start the extractor as SB3's PPO does. Under torch's default, the signal shrinks at every layer."""
    network.features_extractor.apply(partial(BasePolicy.init_weights, gain=math.sqrt(2)))


def carry_weights(source: ValueNetwork, network: ValueNetwork, donors: np.ndarray) -> None:
    """Copy a source's weights into a network of its architecture. Action i takes the head of action ``donors[i]``."""
    weights, own = source.state_dict(), network.state_dict()
    n_actions = int(source.action_space.n)
    for name in list(weights)[-2:]:  # the last layer's weight and bias; a quantile head repeats the actions
        weights[name] = weights[name].unflatten(0, (-1, n_actions))[:, th.as_tensor(donors)].flatten(0, 1)
    for name in (*own, *weights):
        shapes = [tuple(state[name].shape) if name in state else "absent" for state in (weights, own)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"its layer {name} is {shapes[0]} where the learner's is {shapes[1]}. "
                "Give the learner the source's algorithm and policy_kwargs."
            )
    network.load_state_dict(weights)
