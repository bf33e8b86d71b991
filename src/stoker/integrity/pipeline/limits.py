"""Every budget and threshold of the pipeline check."""

#: A probe stops taking further samples after this many seconds, unless the user gives more.
PROBE_SECONDS = 1.5
#: A probe that makes no progress for this long is given up.
STUCK_SECONDS = 30.0

MAX_KEYS = 2_000_000
#: A sampler has shown all that it draws from once this many epochs in a row add no key.
IDLE_EPOCHS = 30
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
DISTINCT_BYTES, MIN_FEATURES = 32, 4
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
#: Up to this share of the images may be flat by chance. Each is drawn again up to this many times.
RARE_FLAT, FLAT_REDRAWS = 0.05, 8
PREVIEW_DRAWS = 6

#: Samples that are fetched while their files are watched, and the files that are read for each.
MIN_WATCHED, MAX_WATCHED = 12, 128
MAX_SOURCES, SOURCE_BYTES = 6, 200_000_000
#: Files of one folder that are searched for an input's rightful target.
MAX_LISTED = 200_000
MIN_PAIRS = 4
#: A field is a mask if it looks like one in this share of the samples.
NEARLY_ALL = 0.8
#: In a mask, at least this share of pixels equal the next.
FLAT_SHARE = 0.6
#: A smaller array with two axes is more often a window of a series than a grey image.
MIN_GREY_SIDE = 32
MAX_MASK_CLASSES = 256
#: Of a larger volume or stack of masks, only some planes are read.
MASK_PIXELS = 1_000_000
#: The share of a value's pixels that are inside an area, or between a lower and a higher value.
SOLID_SHARE, BLENDED_SHARE = 0.25, 0.6
#: Masks count as emptied if this many had this share of foreground, which crops would not all miss.
MIN_EMPTIED, MIN_FOREGROUND = 12, 0.01
#: Boxes were not scaled if this many, in images enlarged this much, centre on this share of a side.
MIN_UNSCALED_BOXES, ENLARGED, OFF_CENTRE = 20, 1.3, 0.4

#: The search for a draw that moves only the image takes this many times a probe's seconds.
ALIGNMENT_PROBES = 4
MAX_REPLAYED, MAX_SITES, MAX_TRACED_STEPS = 24, 32, 3000
#: A draw is at fault after this many samples, and is cleared after this many harmless redraws.
MISALIGNED_SAMPLES, SOUND_REDRAWS = 3, 4
#: A redraw that changes only the image counts this much less towards that.
UNPROVEN_DISCOUNT = 0.6
#: A stream is replayed at this many places, if a start takes under this share of a probe's seconds.
STREAM_PLACES, RESTART_SHARE = 4, 0.4
MOTION_SIDE = 48
#: Unrelated images share 29% of their edges' directions. Changes of colour keep most.
KEPT_EDGES, KEPT_EDGES_AFTER_FLIP = 0.5, 0.8
#: An image with more of its textured pixels than this still exactly in place has not moved.
UNTOUCHED = 0.35
#: Edges that are this much weaker were blurred or clipped away, and show nothing.
FADED = 5

MIN_COMPARED, MIN_LEVELS = 8, 24
SCALE_SLACK, NORMALIZE_SLACK = 0.03, 0.02
#: Two splits that together span more 8-bit levels than this had different means subtracted.
SHIFTED_LEVELS = 264
#: Where levels are blurred: the ratio of the ranges, and the shift of their centres as a share.
#: 0..1 against -1..1 is a ratio of 2. A crop of a volume may hold little of its range.
PICTURE_SPAN_RATIO, SPAN_RATIO, CROP_SPAN_RATIO, SPAN_SHIFT = 1.8, 4, 30, 0.4
#: A series with a trend ends about 2.2 deviations from its start. A lone one may go much further.
FAR_DEVIATIONS, FAR_DEVIATIONS_OF_FEW, SHRUNK = 4, 20, 0.03
MIN_ROWS = 16
#: Of the first field of each sample, which is kept to compare splits.
INPUT_BYTES = 16 * 2**20
#: A run of this many values of a series is not met again by chance.
RUN_FLOATS, RUN_INTEGERS = 16, 32
#: The share of an evaluation's windows that must overlap. Text repeats itself more than signals do.
OVERLAPPING_FLOATS, OVERLAPPING_INTEGERS = 0.1, 0.3
MIN_GROUPS = 4
#: Collections of text repeat a few rows. Under this share of them, that is only a note.
RARE_COPIES = 0.005
#: This many repeated samples, with none of some class, were repeated to even the classes.
MIN_OVERSAMPLED = 10
SIGNAL_FLOATS = 256

#: A stream's labels are read for this many times a probe's seconds.
ORDER_PROBES, MAX_STREAM_LABELS = 4, 500_000
#: Near samples share a label too often: by this share of the way from chance to always, or by this
#: factor, and in either case by this many standard errors.
CLUSTERED_EXCESS, CLUSTERED_RATIO, ORDER_DEVIATIONS = 0.2, 4, 6

MIN_BATCHES, MAX_BATCHES = 2, 64
#: Unless they hold tokens, this many batches are made, of this many samples.
SMALL_BATCHES, SMALL_BATCH = 8, 4
MIN_VOCABULARY, MIN_TEXT_WIDTH = 12, 6
#: Padding above this share is a warning if padding to the longest, or grouping, saves this share.
PADDING_SHARE, PADDING_SAVED, GROUPING_SAVED = 0.5, 0.4, 0.7
IGNORED_ROWS = 0.02
