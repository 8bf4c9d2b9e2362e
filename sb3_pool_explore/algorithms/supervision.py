"""What a long run needs from the machine: a fair share of its cores, and env workers that stay alive."""

from contextlib import closing
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn

from sb3_pool_explore.cores import ThreadShare
from sb3_pool_explore.envs.workers import watching_workers


class Supervised(OffPolicyAlgorithm):
    """Mixin around ``learn``."""

    _thread_share: ThreadShare | None = None

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        with closing(ThreadShare()) as self._thread_share, watching_workers(self.env):
            return super().learn(*args, **kwargs)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        if self._thread_share:
            self._thread_share.adjust()
        return super().collect_rollouts(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_thread_share"]
