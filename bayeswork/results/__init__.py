"""What the methods return: labelled estimates, a tree for ArviZ, and findings."""

from bayeswork.results.bootstrap import BootstrapFit
from bayeswork.results.fit import Fit
from bayeswork.results.likelihood import LikelihoodFit
from bayeswork.results.posterior import PosteriorFit

__all__ = ["BootstrapFit", "Fit", "LikelihoodFit", "PosteriorFit"]
