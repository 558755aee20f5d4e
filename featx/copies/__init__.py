"""Copies of one picture: proposed by thumbnails and vectors, and confirmed on the files."""
