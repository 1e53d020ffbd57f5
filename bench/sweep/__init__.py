"""Many small cases against ONNX Runtime, to find the corners that whole models miss."""
