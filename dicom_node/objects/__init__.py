"""DICOM objects: their headers, pixels and sides."""

from dicom_node.privacy import silence_libraries

silence_libraries()
