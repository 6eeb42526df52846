"""The second step: from each stored image to its findings."""
