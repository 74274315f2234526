"""The endings and names by which files are known before they are opened."""

SUFFIX = ".hans"
MANIFEST = "hans-manifest.json"
SOLID_MARK = "hans-solid.txt"  # makes one solid archive of a folder that has no manifest
# Weights, even where hans cannot find the tensors. Its own suffix is here so that restoring is unambiguous.
WEIGHT_SUFFIXES = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".npy", ".npz", ".distcp"),
    *(".onnx", ".onnx_data", ".onnx.data", ".h5", ".msgpack", ".ot", ".tflite", ".pb", SUFFIX),
)
