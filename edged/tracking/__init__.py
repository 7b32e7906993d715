"""Multi-object tracking: assigns each object one id for as long as it is in view."""
