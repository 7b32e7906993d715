"""Derives a ModelSpec from a file, in a child process: a corrupt file can crash the runtime."""
