"""The formats that run without TensorFlow. Each is a module with FILE, `require_packages`, `write` and `load`."""

from xlnet_tf.serving.formats import litert, onnx

FORMATS = {"onnx": onnx, "litert": litert}
