"""The second step: from an exam's images to a revision of its report."""
