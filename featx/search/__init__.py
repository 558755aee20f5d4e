"""Nearest neighbours, duplicates and clusters."""
