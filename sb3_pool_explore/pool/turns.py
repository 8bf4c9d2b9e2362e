"""Who plays in which env, and what they are credited with."""

from dataclasses import dataclass, field

import numpy as np

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.pool.scoreboard import SEGMENT_STEPS, Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.sources.view import Memory
from sb3_pool_explore.system.state import State

# Without a time limit an episode may never end. A turn then has this many steps, or twice the longest episode's.
OPEN_TURN_STEPS = 8 * SEGMENT_STEPS


@dataclass
class Turn:
    """One player's episode in one env."""

    player: Player
    shared_game: bool  # whether a source has had a hand in the game, which in Atari is several episodes
    episode_steps: int  # these include earlier turns of an episode that does not end
    steps: int = 0
    total_return: float = 0.0
    segment_return: float = 0.0
    handed_over: bool = False
    runner: str = ""  # in a relay, who plays now, and for how many more steps
    stretch: int = 0
    memories: dict[str, Memory] = field(default_factory=dict)  # by source


class Turns:
    """The present turn of each env, from one reset of the envs to the next."""

    def __init__(self, strategy: Strategy, board: Scoreboard, generator: np.random.Generator, time_limit: bool) -> None:
        self.strategy, self._board, self._generator, self._time_limit = strategy, board, generator, time_limit
        self.by_env: list[Turn] = []
        self.shared_games: list[bool] = []  # as of the latest step, which may have ended a game
        self.has_news = False  # whether that step added to a record
        self._longest_episode = 0

    def begin(self, n_envs: int) -> None:
        for player in self._board.players:
            player.playing = 0
        # AtariWrapper's reset goes on with the last game, whoever played it.
        self.by_env = [self._next_turn(shared_game=self._board.step > 0, episode_steps=0) for _ in range(n_envs)]

    def learner_plays(self) -> np.ndarray:
        return np.array([turn.player is self._board.learner for turn in self.by_env])

    def credit(self, rewards: list[float], dones: list[bool], games_over: list[bool]) -> None:
        """Count one step of every env, and pass on the turns that it ends."""
        self.shared_games = [turn.shared_game for turn in self.by_env]
        at_segment_end = [self._count(turn, reward) for turn, reward in zip(self.by_env, rewards, strict=True)]
        self.has_news = any(at_segment_end) or any(dones)
        if any(at_segment_end):
            self.strategy.review_lap(self._board)
        for turn, done, is_asked in zip(self.by_env, dones, at_segment_end, strict=True):
            if is_asked and not done and (successor := self._successor(turn.player)):
                self._hand_over(turn, successor)
        for env, turn in enumerate(self.by_env):
            if dones[env]:
                self._longest_episode = max(self._longest_episode, turn.episode_steps)
                self._end(turn)
                self.by_env[env] = self._next_turn(turn.shared_game and not games_over[env], episode_steps=0)
            elif not self._time_limit and turn.steps >= max(OPEN_TURN_STEPS, 2 * self._longest_episode):
                self._end(turn)
                self.by_env[env] = self._next_turn(turn.shared_game, turn.episode_steps)

    def _successor(self, player: Player) -> Player | None:
        board = self._board
        if player is board.learner:
            return self.strategy.cuts_in(board)
        is_copy = player in (board.apprentice, board.stand_in)
        return board.learner if not is_copy and self.strategy.dismisses(board, player) else None

    def hand_over_from_the_departed(self) -> None:
        """The learner ends the episodes of copies that are gone."""
        present = set(self._board.players)
        for turn in self.by_env:
            if turn.player not in present:
                self._hand_over(turn, self._board.learner)

    def _next_turn(self, shared_game: bool, episode_steps: int) -> Turn:
        player = self.strategy.choose(self._board, self._generator)
        if player is not self._board.learner and player not in self._board.players:
            raise InputError(f"Strategy.choose must return board.learner or one of board.sources, not {player!r}.")
        player.playing += 1
        return Turn(player, shared_game or player is not self._board.learner, episode_steps)

    def _count(self, turn: Turn, reward: float) -> bool:
        turn.player.steps += 1
        if turn.player is not self._board.learner:
            self._board.pool_steps += 1
            self._board.paused_steps += self._board.stand_in is not None
        turn.steps += 1
        turn.episode_steps += 1
        turn.total_return += reward
        turn.segment_return += reward
        if turn.steps % SEGMENT_STEPS:
            return False
        turn.player.credit_segment(turn.segment_return)
        turn.segment_return = 0.0
        return True

    def _hand_over(self, turn: Turn, successor: Player) -> None:
        turn.player.playing -= 1
        turn.player.dismissals += 1
        turn.player, turn.handed_over, turn.shared_game = successor, True, True
        turn.steps, turn.segment_return = 0, 0.0
        turn.player.playing += 1

    def _end(self, turn: Turn) -> None:
        turn.player.playing -= 1
        if not turn.handed_over:
            turn.player.credit(turn.total_return)
            if turn.steps < SEGMENT_STEPS:
                turn.player.credit_segment(turn.total_return)
        self.strategy.review(self._board)

    def state_dict(self) -> State:
        turns = [vars(turn) | {"player": turn.player.name} for turn in self.by_env]
        return {"turns": turns, "longest_episode": self._longest_episode, "has_news": self.has_news}

    def load_state_dict(self, state: State) -> None:
        players = {player.name: player for player in self._board.players}
        self.by_env = [Turn(**turn | {"player": players[turn["player"]]}) for turn in state["turns"]]
        self._longest_episode, self.has_news = state["longest_episode"], state.get("has_news", False)
