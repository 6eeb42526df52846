"""Drawn wide-field photographs of an infant's retina, with known geometry. The same values give the same pixels.

They are for demonstrations and tests. No shipped model is trained on them.
"""

from rop_worker.demo.phantom.camera import Aim, Phantom, photograph
from rop_worker.demo.phantom.eye import Colouring, Eye

__all__ = ["Aim", "Colouring", "Eye", "Phantom", "photograph"]
