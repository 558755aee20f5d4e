"""Find, decode and label images."""
