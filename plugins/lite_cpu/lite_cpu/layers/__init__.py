"""Layers: the ops on images that native/layers.c can run a band of rows at a time, alone or in a series."""
