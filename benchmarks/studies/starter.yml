# Trains the starter pool. benchmarks/starters.py then puts its models in the package, and scores them.
title: The starter pool
seeds: 1
evaluations: 1
eval_episodes: 1

settings:
  n_timesteps: 1_000_000

tasks:
  [AirRaid, Alien, Amidar, BankHeist, BattleZone, Carnival, Centipede, ChopperCommand, DemonAttack, Solaris, SpaceInvaders,
   StarGunner, Venture]

methods:
  starter:
