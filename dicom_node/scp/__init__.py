"""Receiving: the storage and verification provider."""

from dicom_node.privacy import silence_libraries

silence_libraries()
