# Does the fast path in bf16 learn as well as in fp32?
#   sb3-pool study benchmarks/studies/precision.yml --out runs/precision
title: bf16 beside fp32
seeds: 3
evaluations: 4
eval_episodes: 10

settings:
  cooling_steps: null
  n_timesteps: 28_000

tasks:
  Breakout: {target: 6}

methods:
  fp32: {precision: fp32}
  bf16: {precision: bf16}
