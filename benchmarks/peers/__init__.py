"""The tools that bayeswork is timed against."""
