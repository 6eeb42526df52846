"""DICOM objects: their headers, pixels and sides."""
