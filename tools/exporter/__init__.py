"""Checks edged against the files that the latest Ultralytics exports."""
