"""A simulated COVID-19 admission cohort, for trying scorecc with no file."""

from scorecc.demo.simulation import simulate

__all__ = ["simulate"]
