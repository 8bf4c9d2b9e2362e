"""Distance rewards for Pong: where things are, what that is worth, and the wrappers that pay it."""
