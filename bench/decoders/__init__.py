"""Language models with 4-bit weights, against ONNX Runtime GenAI and llama.cpp."""
