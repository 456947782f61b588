"""ONNX Runtime's Python API on Lite. `api` gathers its names, and `package` arranges them in the original's modules."""
