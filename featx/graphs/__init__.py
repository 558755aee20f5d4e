"""ONNX graphs: rewrites that make them faster, and the runtimes that run them."""
