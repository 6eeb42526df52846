"""Training the grading network: its targets, augmentation, synthetic findings and loss."""
