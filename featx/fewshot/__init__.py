"""Classifiers from few labels, and their honest evaluation."""
