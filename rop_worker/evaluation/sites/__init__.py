"""Tuning a bundle on the infants of one hospital, and pooling the results of several hospitals."""
