"""Data types and geometry that all packages share. Nothing here performs I/O."""
