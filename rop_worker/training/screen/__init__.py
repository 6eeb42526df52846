"""Training the screen itself: the segmenter, the linear heads and their thresholds, as in the shipped bundle."""
