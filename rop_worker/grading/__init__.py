"""From a photograph to its findings. Importing this package does not import torch; `grader` does."""
