"""One table of models: their layers, weights and preprocessing."""
