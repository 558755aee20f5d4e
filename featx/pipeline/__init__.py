"""Stages in order: from a folder, from a TOML file, or for the demo."""
