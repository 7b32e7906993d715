"""The config: its schema, its YAML parser, and the overrides that are applied to it."""
