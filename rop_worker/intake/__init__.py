"""How images come in: as DICOM objects from the network, or as files that a person brings for a chosen infant."""
