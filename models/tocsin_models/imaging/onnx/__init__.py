"""The image model as ONNX graphs, which run without torch."""
