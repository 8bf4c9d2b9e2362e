"""Atari games by the names that people type."""

import re
from functools import cache
from importlib import import_module

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from sb3_pool_explore.errors import InputError, unknown

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

_GAME_ID = re.compile(r"(?:ale_py:)?(?:ALE[/-])?(?P<name>\w+?)(?:NoFrameskip|Deterministic)?(?:-v\d)?")


@cache
def game_names() -> dict[str, str]:
    """Each game's Gymnasium name (``DemonAttack``) by its ROM's name (``demon_attack``)."""
    return {spec.kwargs["game"]: spec.name for spec in gym.registry.values() if spec.namespace == "ALE"}


def find_rom(text: str) -> str | None:
    """The ROM that ``Pong``, ``pong``, ``PongNoFrameskip-v4`` or ``ALE/Pong-v5`` names, if any."""
    match = _GAME_ID.fullmatch(text)
    name = match["name"].replace("_", "").lower() if match else None
    return next((rom for rom, game in game_names().items() if game.lower() == name), None)


def require_rom(text: str) -> str:
    """As :func:`find_rom`, but an unknown game is an error with a suggestion."""
    rom = find_rom(text)
    if rom is None:
        match = _GAME_ID.fullmatch(text)
        raise unknown("Atari game", match["name"] if match else text, game_names().values())
    return rom


def game_spec(env_id: str) -> EnvSpec:
    """The registered env for an id. A bare name stands for the game without frame skip or sticky actions."""
    rom = require_rom(env_id)
    env_id = env_id.removeprefix("ale_py:")
    if env_id in gym.registry:
        return gym.spec(env_id)
    if re.search(r"-v\d$", env_id):
        raise unknown("env id", env_id, [spec.id for spec in gym.registry.values() if spec.kwargs.get("game") == rom])
    newest = gym.spec(f"ALE/{game_names()[rom]}-v5")
    plain = newest.kwargs | {"frameskip": 1, "repeat_action_probability": 0.0}
    return EnvSpec(f"{newest.name}NoFrameskip-v4", newest.entry_point, kwargs=plain)


@cache
def game_actions(rom: str) -> tuple[str, ...]:
    """The meanings of a game's minimal action set."""
    emulator = ale_py.ALEInterface()
    emulator.loadROM(ale_py.roms.get_rom_path(rom))  # type: ignore[arg-type]
    return tuple(action.name for action in emulator.getMinimalActionSet())


def is_atari(env_id: str) -> bool:
    if env_id in gym.registry:
        return "ale_py" in str(gym.spec(env_id).entry_point)
    return find_rom(env_id) is not None


def env_spec(env_id: str) -> EnvSpec:
    """The spec of any Atari game or Gymnasium id, which may name a module to import: ``my_envs:Maze-v0``."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"Cannot import {module} ({error}). Install it, or run from its folder.") from error
    if name in gym.registry:
        return gym.spec(name)
    if find_rom(name):
        return game_spec(name)
    raise unknown("game or env", env_id, [*game_names().values(), *gym.registry])
