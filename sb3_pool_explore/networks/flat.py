"""An extractor for dicts whose pictures are too small for a convolution, such as a grid world's."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class FlatParts(BaseFeaturesExtractor):
    """All of the parts' values in one vector."""

    def __init__(self, observation_space: spaces.Dict) -> None:
        super().__init__(observation_space, spaces.flatdim(observation_space))

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return th.cat([observations[key].flatten(1) for key in sorted(observations)], dim=1)
