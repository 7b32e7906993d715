"""The long-running process: camera workers, sinks, reloads, commands and status."""
