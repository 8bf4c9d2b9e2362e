"""Learning from experience: the losses, the gradient step, schedules, and replay in memory and on disk."""
