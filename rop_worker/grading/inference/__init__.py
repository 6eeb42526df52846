"""Runs a bundle's networks: with ONNX Runtime on a CPU, and with torch on a GPU."""

import os

# ONNX Runtime reports its use to its makers unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
