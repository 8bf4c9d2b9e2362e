"""Which sources a pool has, and whose record is whose."""

from dataclasses import replace

import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.sources import Source
from sb3_pool_explore.sources.loading import check_present, load_pool, recipes_for


class Members:
    """The sources are loaded when they are first needed, so a saved model predicts without them.

    :param given: The user's ``source_models``, or None to load them from ``recipes``.
    :param recipes: How a saved model's sources are loaded again.
    """

    def __init__(self, given: list[object] | None, recipes: list[Settings]) -> None:
        self._given = given
        self.recipes = recipes if given is None else recipes_for(given)
        self.fitted: dict[str, Source] = {}
        self.digests: dict[str, str] = {}
        self._loaded: list[Source] | None = None
        self._rom: str | None = None
        self._unrehearsed: list[Source] = []

    def fit(
        self, env: VecEnv, extras: tuple[str, ...], device: th.device, dtype: th.dtype, actions: spaces.Space
    ) -> None:
        if self._loaded is None or atari_rom(env) != self._rom:  # "starter" leaves out the env's own game
            self._loaded, self._rom = load_pool(self.wanted(), env, extras), atari_rom(env)
            self.recipes = [source.recipe | {"name": source.name} for source in self._loaded]
            self.digests = {source.name: source.digest() for source in self._loaded}
        self.fitted = {source.name: source.fitted(env, device, dtype, actions) for source in self._loaded}
        self._unrehearsed = [source for source in self.fitted.values() if source.runs_user_code]

    def rehearse(self, observations: Observations) -> None:
        """Try the user's code on a real observation, so that it fails before training does."""
        for source in self._unrehearsed:
            source.act(take(observations, [0]), [{}])
        self._unrehearsed = []

    def wanted(self) -> list:
        """As ``source_models`` takes them."""
        if self._given is not None:
            return self._given
        check_present(self.recipes)
        return self.recipes

    def seat(self, board: Scoreboard, judged: dict[str, str]) -> None:
        """Make these the board's sources. A record goes with the content that earned it, whatever its name now.

        :param judged: The digests of those that have records. A record without one goes with its name.
        """
        records = {player.name: player for player in board.sources}
        kept = {name: records.pop(name) for name in self.fitted if name in records and self._is_same(name, judged)}
        moved = {judged[name]: player for name, player in records.items() if name in judged}
        renamed = {}
        for name, digest in self.digests.items():
            if name not in kept and digest in moved:
                renamed[moved[digest].name] = name
                kept[name] = replace(moved.pop(digest), name=name)
        board.sources = [kept.get(name) or Player(name, source.actor.teaches) for name, source in self.fitted.items()]
        if board.copied in records:  # its source is gone or changed, so the stand-in must speak for itself
            board.copied, board.is_exact_copy, board.rehearses = None, False, False
        if board.teacher in renamed:
            board.teacher = renamed[board.teacher]
        elif board.teacher in records:
            board.teacher, board.imitation = None, 0.0

    def _is_same(self, name: str, judged: dict[str, str]) -> bool:
        return judged.get(name, self.digests[name]) == self.digests[name]
