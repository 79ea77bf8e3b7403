"""Reads a PyMC model into pure JAX functions. No other package touches PyTensor."""
