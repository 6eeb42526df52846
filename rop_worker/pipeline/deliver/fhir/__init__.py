"""Delivery to a FHIR R4 server."""
