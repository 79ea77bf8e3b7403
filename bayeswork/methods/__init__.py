"""The methods of inference. Each takes a PyMC model and returns a fit."""
