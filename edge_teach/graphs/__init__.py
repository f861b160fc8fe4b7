"""ONNX in, ONNX out. The only package that imports onnx."""
