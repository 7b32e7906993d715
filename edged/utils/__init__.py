"""General helpers: files, retries, parallelism and progress bars."""
