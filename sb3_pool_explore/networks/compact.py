"""A network for small sprites on a still background, at a ninth of the Nature CNN's arithmetic."""

from functools import partial
from typing import cast

import cv2
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

_DAMPING = 0.3  # of the mean variance. Whitening stretches no direction that varies less than this
_WHITE_SCALE = 0.5
_SHARPNESS = 3.0  # so that one small sprite can outweigh all the empty cells
_EDGE = 1.5  # the coordinate of the outermost cells


def halved(pixels: th.Tensor) -> th.Tensor:
    """The rounded mean of each 2x2 block, for pictures whose values are 0 to 255."""
    *others, height, width = pixels.shape
    if pixels.dtype == th.uint8 and pixels.device.type == "cpu" and not (height % 2 or width % 2):
        rows = cv2.resize(pixels.reshape(-1, width).numpy(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return th.from_numpy(rows).view(*others, height // 2, width // 2)
    means = F.avg_pool2d(pixels.float(), 2)
    return (means + ((means + 0.51).floor() - means).detach()).to(pixels.dtype)  # a saliency map keeps its gradient


class WhitenedPatches(nn.Conv2d):
    """A convolution over the halved picture less its background, whose weights apply to whitened patches.

    It also takes pictures that are halved already, as replay keeps them.
    """

    background: th.Tensor
    whitening: th.Tensor

    def __init__(self, shape: tuple[int, ...], filters: int) -> None:
        channels, height, width = shape
        super().__init__(channels, filters, kernel_size=4, stride=2)
        self.register_buffer("background", th.zeros(channels, height // 2, width // 2))
        self.register_buffer("whitening", th.eye(self.weight[0].numel()) / 255)
        self.bias = nn.Parameter(th.zeros(filters))

    def is_new(self) -> bool:
        """Whether it has been neither fitted nor trained."""
        assert self.bias is not None
        return not (self.bias.any() or self.background.any() or self.whitening.triu(1).any())

    def fit(self, pixels: th.Tensor) -> None:
        """Take the background and the patches' covariance from a sample of pictures."""
        pictures = self.small(pixels.cpu()).float()
        background = pictures.median(dim=0).values
        patches = F.unfold(pictures - background, 4, stride=2).transpose(1, 2).flatten(0, 1)
        variances, axes = th.linalg.eigh(patches.T @ patches / len(patches))
        damped = variances + (_DAMPING * variances.mean()).clamp(min=1)
        spread = (variances / damped).mean().clamp(min=0.01).sqrt()
        self.whitening.copy_(axes * damped.rsqrt() @ axes.T * _WHITE_SCALE / spread)
        self.background.copy_(background)

    def small(self, pixels: th.Tensor) -> th.Tensor:
        return pixels if pixels.shape[1:] == self.background.shape else halved(pixels)

    def pixel_weight(self) -> th.Tensor:
        return (self.weight.flatten(1) @ self.whitening).view_as(self.weight)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return F.conv2d(self.small(observations * 255) - self.background, self.pixel_weight(), self.bias, self.stride)


class Peaks(nn.Module):
    """Each channel's peak, which holds wherever on the screen a thing happens, and a few channels whole."""

    def __init__(self, whole_channels: int) -> None:
        super().__init__()
        self.whole_channels = whole_channels

    def forward(self, maps: th.Tensor) -> th.Tensor:
        peaks = F.max_pool2d(maps, tuple(maps.shape[2:]))
        return th.cat([peaks.flatten(1), maps[:, : self.whole_channels].flatten(1)], dim=1)


class Places(nn.Module):
    """Where each channel is most active: the mean row and column under its softmax (Levine et al. 2016).

    These are finer than a cell, and the gap between two things is linear in them.
    """

    cells: th.Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        rows, columns = (th.linspace(-_EDGE, _EDGE, side) for side in (height, width))
        self.register_buffer("cells", th.cartesian_prod(rows, columns).T.contiguous(), persistent=False)

    def forward(self, maps: th.Tensor) -> th.Tensor:
        shares = (maps.permute(0, 2, 3, 1).flatten(1, 2) * _SHARPNESS).softmax(dim=1)
        return (self.cells.to(maps.dtype) @ shares).flatten(1)


class SideBySide(nn.ModuleList):
    """Joins the features that several branches make of one input."""

    def forward(self, values: th.Tensor) -> th.Tensor:
        return th.cat([branch(values) for branch in self], dim=1)


class CompactCNN(BaseFeaturesExtractor):
    """Three small convolutions that tell what is on the screen and where, with few weights to memorise replay in.

    This package's learners fit its first layer before their first update.

    :param observation_space: Pictures of 36x36 or more, channels first.
    :param features_dim: The width of its last layer.
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128) -> None:
        super().__init__(observation_space, features_dim)
        shape, pool = observation_space.shape, partial(nn.MaxPool2d, 2, ceil_mode=True)
        self.cnn = nn.Sequential(WhitenedPatches(shape, 16), pool(), nn.ReLU(), nn.Conv2d(16, 32, 3))
        what = nn.Sequential(pool(), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), Peaks(4))
        with th.no_grad():
            where = Places(*self.cnn(th.zeros(1, *shape)).shape[2:])
            n_flat = self.cnn.append(SideBySide([what, where]))(th.zeros(1, *shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(n_flat, features_dim), nn.LayerNorm(features_dim), nn.ReLU())

    @property
    def patches(self) -> WhitenedPatches:
        return cast(WhitenedPatches, self.cnn[0])

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.linear(self.cnn(observations))
