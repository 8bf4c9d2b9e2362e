"""Small tasks in which old models mislead, know a part, or have seen an easier stage."""

import gymnasium as gym
import numpy as np

HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
STRIDE, REACH = 0.16, 0.2


class Field(gym.Env):
    """A walker in the square from -1 to 1 earns 1 for visiting the stops in order. It sees its place and its stage.

    :param lure: A place that ends the episode with 0.35.
    :param fence: Two opposite corners of a box that cannot be entered.
    :param toll: The cost of a step.
    """

    def __init__(self, start, stops, lure=None, fence=None, toll=0.01):
        self.observation_space = gym.spaces.Box(-1, 1, (2 + len(stops),), np.float32)
        self.action_space = gym.spaces.Discrete(len(HEADINGS))
        self.start, self.stops, self.lure, self.fence, self.toll = start, stops, lure, fence, toll

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.stage = self.start + self.np_random.uniform(-0.15, 0.15, 2), 0
        return self._observation(), {}

    def step(self, action):
        ahead = np.clip(self.place + STRIDE * HEADINGS[action] + self.np_random.normal(0, 0.015, 2), -1, 1)
        if not (self.fence and all(self.fence[0] <= ahead) and all(ahead <= self.fence[1])):
            self.place = ahead
        self.stage += self._is_at(self.stops[self.stage])
        prize = 1.0 if self.stage == len(self.stops) else 0.35 * bool(self.lure and self._is_at(self.lure))
        return self._observation(), prize - self.toll, prize > 0, False, {}

    def _is_at(self, spot):
        return bool(abs(self.place - spot).max() < REACH)

    def _observation(self):
        return np.float32([*self.place, *(np.arange(len(self.stops)) == self.stage)])


def walk_to(spot):
    def walk(observation):
        return int((HEADINGS @ (spot - observation[:2])).argmax())

    return {"source": walk, "name": f"to {spot}"}


class Dials(gym.Env):
    """A safe opens, for a reward of 1, when all dials are near their marks. An action turns one up or down."""

    MARKS = (0.8, -0.7, 0.6, -0.8, 0.7)

    def __init__(self, count):
        self.marks = self.MARKS[:count]
        self.observation_space = gym.spaces.Box(-1, 1, (count,), np.float32)
        self.action_space = gym.spaces.Discrete(2 * count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dials = np.float32(-0.5 * np.sign(self.marks) + self.np_random.uniform(-0.2, 0.2, len(self.marks)))
        return self.dials.copy(), {}

    def step(self, action):
        self.dials[action // 2] = np.clip(self.dials[action // 2] + (0.12 if action % 2 else -0.12), -1, 1)
        is_open = bool(abs(self.dials - self.marks).max() < 0.25)
        return self.dials.copy(), float(is_open), is_open, False, {}


def turn_dial(dial):
    def turn(observation):
        return 2 * dial + int(observation[dial] < Dials.MARKS[dial])

    return {"source": turn, "name": f"dial {dial}"}


FIELDS = {
    "Lure": {"start": (0, 0), "stops": [(0.85, 0.75)], "lure": (-1, -1)},
    "FarLure": {"start": (-0.6, 0.2), "stops": [(0.1, -0.85)], "lure": (0.95, 0.95)},
    "OnlyLure": {"start": (-0.6, 0.2), "stops": [(0.95, 0.95)]},
    "Meadow": {"start": (-0.75, 0), "stops": [(0.75, 0)]},
    "Fence": {"start": (-0.75, 0), "stops": [(0.75, 0)], "fence": [(-0.3, -0.4), (-0.05, 0.4)]},
    "Slope": {"start": (-0.7, -0.7), "stops": [(0.7, 0.7)]},
    "Barn": {"start": (-0.7, -0.7), "stops": [(0.7, 0.7)], "fence": [(-0.35, -1), (-0.1, 0.3)]},
    "Errands": {"start": (0, 0), "stops": [(-0.7, 0.7), (0.7, 0.6), (0.5, -0.8)], "toll": 0},
}
for name, layout in FIELDS.items():
    gym.register(f"{name}-v0", Field, max_episode_steps=50 * len(layout["stops"]), kwargs=layout)
gym.register("Dials-v0", Dials, max_episode_steps=120, kwargs={"count": 3})
gym.register("FiveDials-v0", Dials, max_episode_steps=200, kwargs={"count": 5})
