"""Rollouts in which each env's episode is played by the learner or by one source."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.observations import take
from sb3_pool_explore.pool.lessons import Lessons
from sb3_pool_explore.pool.scoreboard import LAP, Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.sources.source import Source
from sb3_pool_explore.sources.view import Memory

_RUT = 0.9  # the share of a source's choices at which one action is all that it knows


@dataclass
class _Tally:
    """One env's present episode."""

    steps: int = 0
    episode_return: float = 0.0
    lap_return: float = 0.0
    handed_over: bool = False
    memories: dict[str, Memory] = field(default_factory=lambda: defaultdict(dict))  # by source


class Collector:
    """Keeps track of who plays where, from one reset of the envs to the next."""

    def __init__(
        self, sources: list[Source], strategy: Strategy, board: Scoreboard, n_envs: int, generator: np.random.Generator
    ) -> None:
        self.strategy, self.board, self.generator = strategy, board, generator
        self.sources = {source.name: source for source in sources}
        board.seat({source.name: source.actor.teaches for source in sources})
        for player in (board.learner, *board.sources):
            player.playing = 0
        self.players: list[Player] = []
        self.learner_plays = np.ones(n_envs, bool)
        #: Whether a source has had a hand in the game of the env's latest step. In Atari a game is several episodes.
        self.shared_game = np.zeros(n_envs, bool)
        self._game_ended = np.zeros(n_envs, bool)
        self.awaiting_credit = False
        self.lessons: Lessons | None = None
        self._teacher: Player | None = None
        self._choices: dict[str, Counter[int]] = defaultdict(Counter)  # by source
        self._tallies = [_Tally() for _ in range(n_envs)]

    def begin_episode(self, env: int) -> None:
        player = self.strategy.choose(self.board, self.generator)
        if player is not self.board.learner and player not in self.board.sources:
            raise InputError(f"Strategy.choose must return board.learner or one of board.sources, not {player!r}.")
        self.players[env : env + 1] = [player]
        player.playing += 1
        self.learner_plays[env] = player is self.board.learner
        self._tallies[env] = _Tally()

    def count_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.awaiting_credit = False
        lapped = []
        for env, (player, tally, reward) in enumerate(zip(self.players, self._tallies, rewards.tolist(), strict=True)):
            player.steps += 1
            tally.steps += 1
            tally.episode_return += reward
            tally.lap_return += reward
            if tally.steps % LAP == 0:
                player.credit_lap(tally.lap_return)
                tally.lap_return = 0.0
                lapped.append(env)
        if lapped:
            self.strategy.review_lap(self.board)
        for env in lapped:
            if not (dones[env] or self.learner_plays[env]) and self.strategy.dismisses(self.board, self.players[env]):
                self._hand_over(env)

    def _hand_over(self, env: int) -> None:
        source, self.players[env] = self.players[env], self.board.learner
        source.playing -= 1
        source.dismissals += 1
        self.board.learner.playing += 1
        self.learner_plays[env] = self._tallies[env].handed_over = True

    def end_episode(self, env: int, game_over: bool) -> None:
        self._game_ended[env] = game_over
        player, tally = self.players[env], self._tallies[env]
        player.playing -= 1
        if not tally.handed_over:
            player.credit(tally.episode_return)
            if tally.steps < LAP:
                player.credit_lap(tally.episode_return)
        self.strategy.review(self.board)

    def act(self, actions: np.ndarray, greedy: np.ndarray, raw_observations: Any, observations: Any) -> None:
        """Write the sources' actions into ``actions`` where ``greedy``. Only those that play or teach are computed.

        :param raw_observations: Before ``VecNormalize``, for the sources.
        :param observations: As the learner sees them, for its lessons.
        """
        self.awaiting_credit = True
        self.shared_game = self.shared_game & ~self._game_ended | ~self.learner_plays
        self._game_ended[:] = False
        envs_of: dict[Player, list[int]] = defaultdict(list)
        for env in np.flatnonzero(~self.learner_plays).tolist():
            envs_of[self.players[env]].append(env)
        teacher = self._present_teacher()
        if teacher:
            advice = self._ask(teacher, raw_observations, list(range(len(actions))))
            self.lessons = self.lessons or Lessons(observations)
            self.lessons.add(observations, advice)
            teacher.taught_steps += len(actions)
        for player, envs in envs_of.items():
            chosen = advice[envs] if player is teacher else self._ask(player, take(raw_observations, envs), envs)
            actions[envs] = np.where(greedy[envs], chosen, actions[envs])

    def _ask(self, player: Player, observations: Any, envs: list[int]) -> np.ndarray:
        chosen = self.sources[player.name].act(observations, [self._tallies[env].memories[player.name] for env in envs])
        self._choices[player.name].update(chosen.tolist())
        return chosen

    def is_in_a_rut(self, name: str) -> bool:
        """Whether the source has hardly varied its action. That can beat random play with no network to speak of."""
        choices = self._choices[name]
        return max(choices.values(), default=0) > _RUT * choices.total()

    def _present_teacher(self) -> Player | None:
        if self.board.teacher != (self._teacher and self._teacher.name):
            self._teacher = next((source for source in self.board.sources if source.name == self.board.teacher), None)
            self.lessons = None
        return self._teacher
