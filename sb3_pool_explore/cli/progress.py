"""What ``sb3-pool train`` shows while it runs."""

from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_pool_explore.runs.recorder import Recorder


class ProgressBar(BaseCallback):
    """With the speed, and the learner's own score."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._bar: tqdm | None = None

    def _on_training_start(self) -> None:
        shape = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = tqdm(total=100, initial=int(100 * self._recorder.progress), bar_format=shape, smoothing=0)

    def _on_step(self) -> bool:
        recorder, percent = self._recorder, int(100 * self._recorder.progress)
        if self._bar is not None and percent > self._bar.n:
            speed = (self.num_timesteps - (recorder.first_step or 0)) / recorder.seconds
            scores = [point["score"] for point in recorder.trace if point["score"] is not None]
            score = f", learner's score {scores[-1]:,.1f}" if scores else ""
            self._bar.set_postfix_str(f"{self.num_timesteps:,} steps, {speed:,.0f}/s{score}", refresh=False)
            self._bar.update(percent - self._bar.n)
        return True

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
