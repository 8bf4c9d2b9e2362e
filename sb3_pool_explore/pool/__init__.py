"""Who plays the next episode: the scoreboard, the strategies, the collector and the callback that joins them."""

from sb3_pool_explore.pool.adaptive import AdaptiveStrategy
from sb3_pool_explore.pool.callback import UCB1Callback
from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ThesisStrategy

STRATEGIES: dict[str, type[Strategy]] = {"adaptive": AdaptiveStrategy, "thesis": ThesisStrategy}

__all__ = ["STRATEGIES", "AdaptiveStrategy", "Player", "Scoreboard", "Strategy", "ThesisStrategy", "UCB1Callback"]
