"""Object detection on frames: motion, regions of interest (ROIs), tiles and filters."""
