"""What ``sb3-pool train`` shows while it runs, and when it stops."""

import time
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_pool_explore.study.scoring import Judge

CURVE_POINTS = 20
_JUDGING_SHARE = 0.02  # of the time


class LiveScore(BaseCallback):
    """A progress bar with the learner's own score. The run ends after ``seconds``, or once ``stop`` is called.

    The score is of games that the learner played whole. While it has none, it plays one on the judge's env, if
    that has taken little time so far.
    """

    def __init__(self, judge: Judge, steps: int, seconds: float) -> None:
        super().__init__()
        self._judge, self._steps, self._seconds = judge, steps, seconds
        self.curve: list[tuple[int, float]] = []
        self.stopped = False
        self._points, self._judging_seconds = 0, 0.0

    def stop(self) -> None:
        self.stopped = True

    def _on_training_start(self) -> None:
        self._started, self._first_step = time.monotonic(), self.num_timesteps
        self._bar = tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", smoothing=0)
        self.model.ep_info_buffer.clear()  # type: ignore[union-attr]

    def _on_step(self) -> bool:
        steps, seconds = self.num_timesteps - self._first_step, time.monotonic() - self._started
        done = min(max(steps / self._steps, seconds / self._seconds), 1)
        if self._points + 1 <= done * CURVE_POINTS and done < 1:
            self._points += 1
            self._score(may_judge=self._judging_seconds <= _JUDGING_SHARE * seconds)
        if int(100 * done) > self._bar.n:
            score = f", learner's score {self.curve[-1][1]:,.1f}" if self.curve else ""
            self._bar.set_postfix_str(f"{self.num_timesteps:,} steps, {steps / seconds:,.0f}/s{score}", refresh=False)
            self._bar.update(int(100 * done) - self._bar.n)
        return seconds < self._seconds and not self.stopped

    def _on_training_end(self) -> None:
        self._bar.close()

    def _score(self, may_judge: bool) -> None:
        games = self.model.ep_info_buffer
        assert games is not None
        scores = [game["r"] for game in games]
        if not scores and may_judge:
            started = time.monotonic()
            scores = self._judge(self.model, 1)
            self._judging_seconds += time.monotonic() - started
        if scores:
            self.curve.append((self.num_timesteps, fmean(scores)))
        games.clear()
