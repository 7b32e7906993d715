"""Consumers of FrameResult: MQTT, Home Assistant discovery and files."""
