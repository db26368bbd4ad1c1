"""Writing models as ONNX and C, and reading ONNX classifiers, wherever they were trained."""
