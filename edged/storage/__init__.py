"""State that persists across restarts."""
