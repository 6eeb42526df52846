"""The networks: from a view to maps and to one logit for each finding."""
