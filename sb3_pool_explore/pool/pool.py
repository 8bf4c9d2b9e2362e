"""The owner of a pool's state: its sources, their records, the turns in progress and the teacher's advice."""

from collections import Counter, defaultdict

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import has_time_limit
from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.pool.demonstrations import Demonstrations
from sb3_pool_explore.pool.members import Members
from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.turns import Turns
from sb3_pool_explore.sources import Source
from sb3_pool_explore.system.state import State

_ONE_ACTION_SHARE = 0.9  # of a source's choices, above which that action is all that it knows


class Pool:
    """Lets each env's episode be played by the learner or by one source.

    :param source_models: As the user gave them, or None for those of ``saved``.
    :param saved: From :meth:`to_json`.
    """

    def __init__(self, strategy: Strategy, source_models: list[object] | None, saved: State | None) -> None:
        self.strategy = strategy
        self.members = Members(source_models, saved["sources"] if saved else [])
        self.board = Scoreboard()
        self._judged: dict[str, str] = {}  # the digests of the sources that earned the board's records
        if saved:
            self.load_records(saved)
        self.turns: Turns | None = None  # while sources take part in the envs' episodes
        self.awaiting_credit = False
        self.demonstrations: Demonstrations | None = None
        self.generator = np.random.default_rng(0)
        self._time_limit = True
        self._action_counts: dict[str, Counter[int]] = defaultdict(Counter)  # by source

    def fit(self, env: VecEnv, device: th.device, dtype: th.dtype, actions: spaces.Space) -> None:
        """Get the sources ready to play an env, or say why one cannot."""
        self.members.fit(env, self.strategy.extra_sources, device, dtype, actions)
        self._seat()

    def _seat(self) -> None:
        self.members.seat(self.board, self._judged)
        self._judged = self.members.digests

    def start(self, env: VecEnv, step: int) -> None:
        """The envs are about to be reset. At step 0 a new run begins, with no records."""
        if step == 0:
            self.board = Scoreboard()
            self._seat()
        state = np.random.get_state(legacy=False)["state"]  # follow the global seed without drawing from it
        self.generator = np.random.default_rng([*state["key"][:4], state["pos"], step])
        self.board.step, self.demonstrations = step, None
        self._action_counts.clear()
        self._time_limit = has_time_limit(env)
        self._new_turns()

    def _new_turns(self) -> None:
        self.turns = None
        if self.board.sources:
            self.turns = Turns(self.strategy, self.board, self.generator, self._time_limit)

    def epsilons(self, learner_plays: np.ndarray, scheduled: float, final: float, warming_up: bool) -> np.ndarray:
        """Each env's chance of a random action."""
        self.board.epsilon = 1.0 if warming_up else scheduled
        own, theirs = self.strategy.epsilons(self.board, scheduled, final)
        return np.where(learner_plays, 1.0 if warming_up else own, theirs)

    def warm_start_source(self) -> Source | None:
        """A teacher that is about to give its first advice, if its weights are worth taking.

        One that hardly varies its action can beat random play with no network to speak of.
        """
        teacher = self._teacher()
        if teacher is None or teacher.taught_steps or not self.strategy.lend:
            return None
        counts = self._action_counts[teacher.name]
        if max(counts.values(), default=0) > _ONE_ACTION_SHARE * counts.total():
            return None
        return self.members.fitted[teacher.name]

    def act(self, actions: np.ndarray, greedy: np.ndarray, raw: Observations, seen: Observations) -> None:
        """Write the sources' actions into ``actions`` where ``greedy``. Only those that play or teach are computed.

        :param raw: The observations before ``VecNormalize``, for the sources.
        :param seen: As the learner sees them, for imitation.
        """
        assert self.turns is not None
        self.awaiting_credit = True
        envs_of: dict[Player, list[int]] = defaultdict(list)
        for env, turn in enumerate(self.turns.by_env):
            if turn.player is not self.board.learner:
                envs_of[turn.player].append(env)
        if self.demonstrations and self.demonstrations.teacher != self.board.teacher:
            self.demonstrations = None
        if teacher := self._teacher():
            advice = self._ask(teacher, raw, list(range(len(actions))))
            self.demonstrations = self.demonstrations or Demonstrations.empty(teacher.name, like=seen)
            self.demonstrations.add(seen, advice)
            teacher.taught_steps += len(actions)
        for player, envs in envs_of.items():
            chosen = advice[envs] if player is teacher else self._ask(player, take(raw, envs), envs)
            actions[envs] = np.where(greedy[envs], chosen, actions[envs])

    def _ask(self, player: Player, observations: Observations, envs: list[int]) -> np.ndarray:
        assert self.turns is not None
        memories = [self.turns.by_env[env].memories.setdefault(player.name, {}) for env in envs]
        chosen = self.members.fitted[player.name].act(observations, memories)
        self._action_counts[player.name].update(chosen.tolist())
        return chosen

    def _teacher(self) -> Player | None:
        if self.board.teacher is None:
            return None
        return next((source for source in self.board.sources if source.name == self.board.teacher), None)

    def to_json(self) -> State:
        """What a saved model keeps."""
        return {"scoreboard": self.board.to_json(), "sources": self.members.recipes, "digests": self._judged}

    def load_records(self, saved: State) -> None:
        self.board, self._judged = Scoreboard.from_json(saved["scoreboard"]), saved.get("digests", {})

    def state_dict(self) -> State:
        return {
            "scoreboard": self.board.to_json(),
            "digests": self._judged,
            "turns": self.turns and self.turns.state_dict(),
            "demonstrations": self.demonstrations and vars(self.demonstrations),
            "generator": self.generator.bit_generator.state,
            "action_counts": self._action_counts,
        }

    def load_state_dict(self, state: State) -> None:
        """For a pool that has started. New turns begin if the state has none, or if the sources have changed."""
        self.load_records(state)
        self.generator.bit_generator.state = state["generator"]
        self._seat()
        unchanged = {name for name, _ in state["digests"].items() & self._judged.items()}
        self._action_counts.update({name: Counter(state["action_counts"].get(name)) for name in unchanged})
        if state["demonstrations"] and state["demonstrations"]["teacher"] in unchanged:
            self.demonstrations = Demonstrations(**state["demonstrations"])
        self._new_turns()
        if self.turns and state["turns"] and state["digests"] == self._judged:
            self.turns.load_state_dict(state["turns"])
