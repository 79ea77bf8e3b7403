"""Judges fits: whether the model fits, how well it predicts, and where the methods disagree."""
