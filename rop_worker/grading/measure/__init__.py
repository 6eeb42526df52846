"""What is measured in a view and in the maps drawn on it, before any threshold is applied."""
