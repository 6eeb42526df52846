"""The report as DICOM objects, filed in the study that the photographs came from."""
