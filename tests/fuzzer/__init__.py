"""A differential fuzzer: ONNX graphs as exporters write them, run on a target, on ONNX Runtime and in float64.

`python -m tests.fuzzer --help` describes the command.
"""
