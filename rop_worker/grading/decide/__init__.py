"""From measurements to findings: the one place where thresholds apply."""
