"""Epsilon and the learning rate in the course of a run."""

import math

from stable_baselines3.common.utils import LinearSchedule


def epsilon_schedule(initial: float, final: float, steps: int, run_end: int) -> LinearSchedule:
    """SB3's schedules see the fraction of the whole run, so a longer run needs a smaller one for the same steps."""
    return LinearSchedule(initial, final, max(steps, 1) / max(run_end, 1))


def cooled(rate: float, step: int, cooling_steps: int | None) -> float:
    """The rate along an inverse square root that halves it at ``cooling_steps``."""
    return rate / math.sqrt(1 + 3 * step / cooling_steps) if cooling_steps else rate


def cooldown(progress: float, fraction: float) -> float:
    """The share of the rate that is left: all of it until the run's last ``fraction``, and none at its end."""
    return min(max(1 - progress, 0) / fraction, 1) if fraction else 1
