# Trains the starter pool. benchmarks/pack_starter.py then puts its models in the package.
title: The starter pool
seeds: 1
evaluations: 1
eval_episodes: 5

settings:
  preset: nature
  cooling_steps: null
  n_timesteps: 120_000

tasks:
  [DemonAttack, SpaceInvaders, Carnival, AirRaid, Amidar, ChopperCommand, Alien, BankHeist, BattleZone, Centipede,
   Solaris, StarGunner, Venture]

methods:
  starter: {algo: double_dqn}
