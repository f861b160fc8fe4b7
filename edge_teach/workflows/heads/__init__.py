"""An ONNX student's last layer: the two models, and the chain that teaches it."""
