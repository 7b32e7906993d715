"""Benchmarks, and the making of the demo model. Run them from the checkout with `python -m`."""
