"""The sizes that shape a pack, and the limits on what goes into one."""

#: A worker holds one shard in memory, so this bounds the memory of packing.
SHARD_BYTES = 16 * 2**20
#: Past this many shards they grow, up to `LARGEST_SHARD_BYTES`: each is a mapping to a reader.
MANY_SHARDS = 4096
LARGEST_SHARD_BYTES = 256 * 2**20
#: A small dataset is cut up too, so that it is written in parallel and can be resumed.
FEWEST_SHARDS = 8
FEWEST_SHARD_ROWS = 16
#: What Python spends on holding one value, beyond its bytes.
VALUE_OVERHEAD_BYTES = 200

#: A block is what is decompressed and verified to get one row. Smaller ones compress badly.
BLOCK_BYTES = 32 * 2**10
#: pyarrow spends about as long on a call as on decoding this much.
ROW_GROUP_BYTES = 128 * 2**10
#: Of a large row group, this much is decoded at a time when it is read from front to back.
SLICE_BYTES = 2**20
#: pyarrow decodes this many numbers in lists while stoker's own decoder of them is loading.
LONG_LIST_COLUMN = 2**22
#: Small chunks of a user's file are decoded together, when the cache will keep them.
SPAN_BYTES = 256 * 2**10

#: Of a user's folder. Each is a mapping, and Linux allows a process 65,530 by default.
MAX_PARTS = 20_000

#: Samples that are looked at before packing, spread over the dataset.
PROBES = 24
#: A shard's name has ten digits.
MAX_ROWS = 10**10
MAX_DEPTH = 32
MAX_COLUMNS = 4096
#: A list of anything but numbers that is longer than this is data, not structure.
MAX_POSITIONS = 64
#: Parquet holds no larger value.
MAX_SAMPLE_BYTES = 2**31 - 2**20
