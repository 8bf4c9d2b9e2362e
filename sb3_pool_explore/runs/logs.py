"""SB3's logs of a run, for TensorBoard and as CSV."""

import time
from pathlib import Path
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import CSVOutputFormat, Logger, TensorBoardOutputFormat

from sb3_pool_explore.runs.recorder import Recorder

_SECONDS_BETWEEN_ROWS = 10


class _AppendedCsv(CSVOutputFormat):
    """SB3's own would empty the file of a run that is resumed."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.file = path.open("r+")
        self.separator, self.quotechar = ",", '"'
        self.keys = [key for key in self.file.readline().rstrip("\n").split(",") if key]
        self.file.read()


def folder_logger(folder: Path) -> Logger:
    """It writes ``progress.csv`` and TensorBoard's events."""
    return Logger(str(folder), [_AppendedCsv(folder / "progress.csv"), TensorBoardOutputFormat(str(folder))])


class LogRows(BaseCallback):
    """Has the model dump its logs at regular times, and after each evaluation. It goes after the recorder."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def _on_training_start(self) -> None:
        self._due, self._logged = time.monotonic() + _SECONDS_BETWEEN_ROWS, len(self._recorder.evaluations)

    def _on_rollout_start(self) -> None:
        if time.monotonic() >= self._due or len(self._recorder.evaluations) > self._logged:
            self.write_row()

    def _on_step(self) -> bool:
        return True

    def write_row(self) -> None:
        for evaluation in self._recorder.evaluations[self._logged :]:
            self.logger.record("eval/mean_reward", fmean(evaluation["scores"]))
        if self._recorder.latest_loss is not None:
            self.logger.record("train/loss", self._recorder.latest_loss)
        self.model.dump_logs()
        self._on_training_start()
