"""Proved radii for the mean of independent rows, given bounds on their moments."""

from meanwise._bounds.catoni_giulini import catoni_giulini
from meanwise._bounds.deviation import g1, g2
from meanwise._bounds.radius import radius, sample_size
from meanwise._bounds.result import CatoniGiulini

__all__ = ["CatoniGiulini", "catoni_giulini", "g1", "g2", "radius", "sample_size"]
