"""From a frame to the view that the networks see."""
