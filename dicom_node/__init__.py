"""Receive, read and send DICOM photographs. `__init__.pyi` lists the names, and each is loaded when first used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
