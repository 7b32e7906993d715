"""Events and counts derived from tracks: zones, lines and snapshots."""
