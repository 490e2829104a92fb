"""The float ONNX model and its INT8 simulation in ONNX Runtime: a proxy for comparing sets."""
