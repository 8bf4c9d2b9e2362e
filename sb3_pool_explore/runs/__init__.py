"""One run: its specification, presets, evaluation and checkpoints."""
