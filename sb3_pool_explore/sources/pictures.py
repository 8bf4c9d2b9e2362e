"""The env's frames in a source's size and colours, made as SB3's ``WarpFrame`` makes them."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Repainting:
    """Converts a batch of stacked frames.

    :param offered: The shape of one of the env's observations, channels-first.
    :param channels: Of one of its frames.
    :param wanted: The shape of one of the source's frames.
    :param count: How many of the newest frames the source takes.
    """

    offered: tuple[int, ...]
    channels: int
    wanted: tuple[int, ...]
    count: int

    def __call__(self, stacks: np.ndarray) -> np.ndarray:
        if stacks.shape[1:] != self.offered:
            stacks = stacks.transpose(0, 3, 1, 2)
        frames = stacks[:, -self.count * self.channels :].reshape(-1, self.channels, *self.offered[1:])
        return np.array([self._frame(frame) for frame in frames]).reshape(len(stacks), -1, *self.wanted[1:])

    def _frame(self, planes: np.ndarray) -> np.ndarray:
        channels, height, width = self.wanted
        if len(planes) > channels:
            planes = cv2.cvtColor(cv2.merge(list(planes)), cv2.COLOR_RGB2GRAY)[None]
        sized = [cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in planes]
        return np.broadcast_to(sized, self.wanted)
