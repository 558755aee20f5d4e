"""Train a network: the data, augmentation, recipes and the loop."""
