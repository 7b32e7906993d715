"""Loads a model file: its output layout, preprocessing, labels and optimized graph."""
