"""Who plays the next episode and who teaches: the pool, its scoreboard, the strategies and the callback."""

import dataclasses

from sb3_pool_explore.errors import unknown
from sb3_pool_explore.pool.adaptive import AdaptiveStrategy
from sb3_pool_explore.pool.callback import UCB1Callback
from sb3_pool_explore.pool.pool import Pool
from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ThesisStrategy
from sb3_pool_explore.settings import Settings

STRATEGIES: dict[str, type[AdaptiveStrategy | ThesisStrategy]] = {
    "adaptive": AdaptiveStrategy,
    "thesis": ThesisStrategy,
}

__all__ = ["AdaptiveStrategy", "Player", "Pool", "Scoreboard", "Strategy", "ThesisStrategy", "UCB1Callback"]


def make_strategy(strategy: str | Strategy, arguments: Settings | None) -> Strategy:
    if isinstance(strategy, Strategy):
        return strategy
    if strategy not in STRATEGIES:
        raise unknown("strategy", strategy, STRATEGIES)
    known = {field.name for field in dataclasses.fields(STRATEGIES[strategy])}
    for key in (arguments or {}).keys() - known:
        raise unknown(f"argument of the {strategy} strategy", key, known)
    return STRATEGIES[strategy](**arguments or {})
