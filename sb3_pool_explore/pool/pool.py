"""The owner of a pool's state: its sources, their records, the turns in progress and the teacher's advice."""

from collections import defaultdict

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import has_time_limit
from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.learning.learner import Learner
from sb3_pool_explore.pool.demonstrations import Demonstrations
from sb3_pool_explore.pool.members import Members
from sb3_pool_explore.pool.race import Race
from sb3_pool_explore.pool.scoreboard import RELAY, STAND_IN, Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.turns import Turn, Turns
from sb3_pool_explore.system.state import State

_STRETCH = (10, 30)  # the fewest and the most steps that a player has in a relay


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
        self.others_rows: np.ndarray | None = None  # during the race, where in replay the learner did not play
        self.generator = np.random.default_rng(0)
        self._time_limit = True
        self.race = Race()

    def fit(self, env: VecEnv, device: th.device, dtype: th.dtype, actions: spaces.Space) -> None:
        """Get the sources ready to play an env, or say why one cannot."""
        self.members.fit(env, self.strategy.extra_sources, device, dtype, actions)
        self._seat()

    def _seat(self) -> None:
        self.members.seat(self.board, self._judged)
        self._judged = self.members.digests
        has_runners = self.strategy.relays and any(source.teaches for source in self.board.sources)
        self.board.relay = self.board.relay or Player(RELAY) if has_runners else None

    def start(self, env: VecEnv, step: int, learner: Learner) -> None:
        """The envs are about to be reset. At step 0 a new run begins, with no records."""
        if step == 0:
            self.race.finish(self.board, learner)
            self.board = Scoreboard()
            if STAND_IN in self.race.copies:  # it has to earn a record again
                self.board.stand_in, self.board.shown = Player(STAND_IN, teaches=True), STAND_IN
            self._seat()
        state = np.random.get_state(legacy=False)["state"]  # follow the global seed without drawing from it
        self.generator = np.random.default_rng([*state["key"][:4], state["pos"], step])
        self.board.step, self.demonstrations = step, None
        self._time_limit = has_time_limit(env)
        self._new_turns()

    def _new_turns(self) -> None:
        self.turns = None
        if self.board.sources:
            self.turns = Turns(self.strategy, self.board, self.generator, self._time_limit)

    @property
    def has_race(self) -> bool:
        return self.turns is not None and self.strategy.race

    def reopen_race(self, learner: Learner) -> None:
        """Give the learner its own weights back. Without a race it has no copies."""
        if self.has_race:
            self.race.hide(self.board, learner)
        else:
            self.race.finish(self.board, learner)
            self.race.forget(self.board)
        self.dismiss_the_departed()

    def dismiss_the_departed(self) -> None:
        if self.turns:
            self.turns.hand_over_from_the_departed()

    def epsilons(self, scheduled: float, final: float, warming_up: bool) -> np.ndarray:
        """Each env's chance of a random action. An apprentice with no teacher has to explore as the learner does."""
        assert self.turns is not None
        board = self.board
        board.epsilon = 1.0 if warming_up else scheduled
        own, theirs = self.strategy.epsilons(board, scheduled, final)
        exploring = (board.learner, None if board.teacher else board.apprentice)
        own = 1.0 if warming_up else own
        return np.array([own if turn.player in exploring else theirs for turn in self.turns.by_env])

    def act(
        self,
        actions: np.ndarray,
        greedy: np.ndarray,
        raw: Observations,
        seen: Observations,
        allowed: np.ndarray | None,
        learner: Learner,
    ) -> None:
        """Write the players' actions into ``actions`` where ``greedy``. Only those that play or teach are computed.

        :param raw: The observations before ``VecNormalize``, for the sources.
        :param seen: As the learner sees them.
        """
        assert self.turns is not None
        self.awaiting_credit = True
        board = self.board
        envs_of: dict[str, list[int]] = defaultdict(list)
        for env, turn in enumerate(self.turns.by_env):
            envs_of[self._runner(turn) if turn.player is board.relay else turn.player.name].append(env)
        teacher = board.source(board.teacher if board.imitation else board.copied if board.rehearses else None)
        if teacher and self.demonstrations and self.demonstrations.teacher != teacher.name:
            self.demonstrations = None
        if not (teacher or board.teacher or board.copied):
            self.demonstrations = None
        if teacher:
            advice = self._ask(teacher.name, raw, allowed, list(range(len(actions))))
            self.demonstrations = self.demonstrations or Demonstrations.empty(teacher.name, like=seen)
            self.demonstrations.add(seen, advice)
            teacher.taught_steps += len(actions)
        for name, envs in envs_of.items():
            if name in self.members.fitted:
                chosen = advice[envs] if teacher and name == teacher.name else self._ask(name, raw, allowed, envs)
                actions[envs] = np.where(greedy[envs], chosen, actions[envs])
            else:
                acting = greedy if len(envs_of) == 1 else greedy & [env in envs for env in range(len(greedy))]
                self.race.copies.get(name, learner).act(actions, seen, acting, allowed)

    def _runner(self, turn: Turn) -> str:
        """Who plays this step of a relay."""
        if not turn.stretch:
            runners = [source for source in self.board.sources if source.teaches]
            if len(runners) == 1 or len(set(self.board.student.recent)) > 1:  # it may know something
                runners.append(self.board.student)
            names = [runner.name for runner in runners if runner.name != turn.runner]
            turn.runner = names[self.generator.integers(len(names))]
            turn.stretch = int(self.generator.integers(*_STRETCH, endpoint=True))
            if turn.runner != self.board.teacher or not self.board.imitation:
                turn.memories.pop(turn.runner, None)
        turn.stretch -= 1
        return turn.runner

    def _ask(self, name: str, raw: Observations, allowed: np.ndarray | None, envs: list[int]) -> np.ndarray:
        assert self.turns is not None
        memories = [self.turns.by_env[env].memories.setdefault(name, {}) for env in envs]
        rows = slice(None) if len(envs) == len(self.turns.by_env) else envs
        return self.members.fitted[name].act(take(raw, rows), memories, None if allowed is None else allowed[rows])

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
            "copies": self.race.state_dict(),
            "others_rows": self.others_rows,
        }

    def load_state_dict(self, state: State, learner: Learner) -> None:
        """For a pool that has started. New turns begin if the state has none, or if the sources have changed."""
        self.load_records(state)
        self.generator.bit_generator.state = state["generator"]
        self._seat()
        unchanged = {name for name, _ in state["digests"].items() & self._judged.items()}
        self.race.load_state_dict(state.get("copies", {}), learner)
        self.others_rows = state.get("others_rows")
        if state["demonstrations"] and state["demonstrations"]["teacher"] in unchanged:
            self.demonstrations = Demonstrations(**state["demonstrations"])
        self._new_turns()
        if self.turns and state["turns"] and state["digests"] == self._judged:
            self.turns.load_state_dict(state["turns"])
