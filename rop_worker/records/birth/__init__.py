"""Gestational age and birth weight, from the DICOM header or the ward's roster."""
