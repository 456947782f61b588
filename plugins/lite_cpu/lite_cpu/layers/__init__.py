"""Layers: the ops on images that native/depth_first.c can run a band of rows at a time, alone or in a series."""
