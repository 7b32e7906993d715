"""Frame sources: cameras, streams, video files and images."""
