"""Images to vectors, on ONNX Runtime or torch."""
