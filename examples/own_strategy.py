"""A strategy of your own: the sources take turns for a while, and then the learner plays alone."""

import sys

from sb3_pool_explore import PoolDQN, Strategy

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000


class TakeTurns(Strategy):
    def __init__(self, until):
        self.until = until

    def choose(self, board, generator):
        if board.step >= self.until:
            return board.learner
        return min(board.sources, key=lambda source: source.turns)


model = PoolDQN("MlpPolicy", "Acrobot-v1", source_models=["held:4", "held:16"], strategy=TakeTurns(steps // 4))
print(model.learn(steps).pool_summary())
