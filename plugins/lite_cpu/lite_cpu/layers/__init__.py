"""Layers: the ops that the C kernels compute a band of rows at a time, alone or fused depth first."""
