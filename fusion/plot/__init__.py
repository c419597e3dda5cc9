"""The report's figures. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from fusion.plot.curves import calibration, cmc, det
from fusion.plot.distributions import histograms
from fusion.plot.drawing import topology
from fusion.plot.inputs import contributions, plane
from fusion.plot.intervals import groups

__all__ = [
    "calibration",
    "cmc",
    "contributions",
    "det",
    "groups",
    "histograms",
    "plane",
    "topology",
]
