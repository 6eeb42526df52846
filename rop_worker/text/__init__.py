"""Text that leaves the program: error messages, and other people's text made safe."""
