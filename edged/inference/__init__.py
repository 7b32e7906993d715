"""Preprocessing, inference backends, and the decoding of output tensors."""
