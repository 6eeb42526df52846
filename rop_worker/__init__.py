"""Screens retinal photographs of premature infants for retinopathy of prematurity."""

from importlib.metadata import version

__version__ = version("rop-worker")
