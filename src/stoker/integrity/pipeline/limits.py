"""Every budget and threshold of the pipeline check."""

#: A probe stops taking further samples after this many seconds, unless the user gives more.
PROBE_SECONDS = 1.5
#: A probe that makes no progress for this long is given up.
STUCK_SECONDS = 30.0

MAX_KEYS = 2_000_000
MAX_SAMPLES = 20_000
#: Samples that later probes use, and copy several times over: fewer if they are large.
MAX_HELD, HELD_BYTES = 64, 64 * 2**20
MAX_REDRAWN = 24
#: With this many draws, a lone flip with p=0.5 is missed once in 16 times for each sample.
DRAWS = 5
#: Stored arrays up to this size are compared whole, and larger ones by the rows in use.
WHOLE_ARRAY_BYTES = 16_000_000
#: Stored arrays are searched for NaN up to this size.
SEARCHED_ARRAY_BYTES = 400_000_000
MAX_STREAM_WORKERS = 8
#: Samples that are compared, of a stream that did not end in time.
STREAM_START = 256
DEFAULT_RANKS = 2

#: Smaller samples may be equal by chance.
DISTINCT_BYTES = 32
#: Below this many samples a class, the "labels" are probably identifiers.
MIN_CLASS_SIZE = 4
#: Labels that losses are commonly told to ignore.
IGNORED_LABELS = (-100, 255)
#: Labels count as sorted if they change this share as often as under shuffling, or less.
SORTED_CHANGES = 0.2
#: Above this, float pixels were not divided by 255. Normalised ones stay below 3.
UNSCALED_PIXEL = 30.0
#: Below this spread in every image, pixels were divided twice: 1/255 over a std of 0.2.
FLAT_SPREAD = 0.021
MIN_IMAGE_SIDE = 8

PREVIEW_BATCH = 32
PREVIEW_SAMPLES = 4
PREVIEW_DRAWS = 6
