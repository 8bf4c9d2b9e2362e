# For a GPU with many cores: pool_dqn.yml's Atari entry with four times the envs, the batch and every span of steps.

atari:
  extends: pool_dqn
  widen: 4
  n_timesteps: 10_000_000
