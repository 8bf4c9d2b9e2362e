"""Learning from experience: the losses, one gradient step, CUDA graphs and the frame replay."""
