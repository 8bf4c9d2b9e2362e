"""What the studies beside this file need of other people's envs. `pip install minigrid minatar` brings those."""

import gymnasium as gym

gym.register("MinBreakout-v0", "minatar.gym:BaseEnv", max_episode_steps=1000, kwargs={"game": "breakout"})


class TaxiMasks(gym.Wrapper):
    """Taxi knows which moves are possible, under another name than sb3-contrib's."""

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)
