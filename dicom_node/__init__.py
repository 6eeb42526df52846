"""Receive, read and send DICOM photographs. `__init__.pyi` lists the names, and each is loaded when first used."""

import lazy_loader

from dicom_node.privacy import silence_libraries

silence_libraries()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
