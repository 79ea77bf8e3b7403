"""Algorithms on arrays and callables. Nothing here knows PyMC or xarray."""
