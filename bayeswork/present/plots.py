"""Every plot. Each draws on a new pyplot figure, or on the empty `figure` that it is given."""

from bayeswork.present.check_plots import loo_pit, predictive, statistics
from bayeswork.present.curve_plot import curve
from bayeswork.present.overlay_plot import overlay
from bayeswork.present.profile_plot import profiles

__all__ = ["curve", "loo_pit", "overlay", "predictive", "profiles", "statistics"]
