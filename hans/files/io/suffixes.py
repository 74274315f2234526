"""The endings by which files are known before they are opened."""

SUFFIX = ".hans"
# Weights, even where hans cannot find the tensors. Its own suffix is here so that restoring is unambiguous.
WEIGHT_SUFFIXES = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".npy", ".npz", ".distcp"),
    *(".onnx", ".onnx_data", ".onnx.data", ".h5", ".msgpack", ".ot", ".tflite", ".pb", SUFFIX),
)
