"""How much a file may ask of a reader. Each is well above what real models need."""

MAX_TENSORS = 1_000_000  # in one file
MAX_RANK = 64  # NumPy's limit, and that of a view
MAX_NESTING = 200  # of JSON, of a pickle's objects, and of GGUF's arrays
MAX_DTYPE_NESTING = 32
MAX_DTYPE_TEXT = 1 << 19

MAX_HEADER = 100_000_000  # bytes of names, metadata and pickle; also the safetensors library's limit
MAX_NPY_HEADER = 1 << 18  # parsing takes a hundred times as much memory
MAX_PICKLE_OPCODES = 5_000_000  # a tensor takes about 30
MAX_PICKLE_NAME = 4096  # characters in a dotted path
MAX_GGUF_FIELDS = 65_536  # an array within an array counts as one

MAX_INDEX = 1 << 28  # bytes of JSON, in a container
MAX_CHECKPOINT_INDEX = 1 << 31  # it lists every rank's part of every tensor
MAX_CHAIN = 100  # checkpoints behind a delta

MIN_INDEX_ALLOWANCE = 16 << 20  # `max_output_size` caps an index too, but never below this
