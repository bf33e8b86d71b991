"""The thresholds at which something becomes a finding."""

MB = 1 << 20

#: Shares of a loop's time that are spent waiting.
BOTTLENECK, SIGNIFICANT, NOTABLE = 0.5, 0.2, 0.1
#: A loader that waits for less of the whole run than this, or for fewer seconds, is no problem.
SHARE_OF_RUN, LEAST_WAIT_SECONDS = 0.1, 0.1
#: A loop off the main thread that waits for this share of its time only passes batches on.
PREFETCHER_WAIT = 0.95
#: A stage is a cause from this share of a batch's time. A smaller one is not worth a change.
STAGE_SHARE = 0.25
LEAST_GAIN = 1.1
#: Workers that make a batch in this share of a step hide their work, whatever else is waited for.
HIDDEN = 0.5
#: More workers come first if they keep up, or bring this share of what any other fix would.
WORKERS_SUFFICE = 0.85
MOST_WORKERS = 64
#: A sample that is quicker than this costs little but the Python around it.
TINY_SAMPLE_SECONDS = 30e-6
#: A sample is an outlier if it takes this many doublings more than the median.
OUTLIER_DOUBLINGS, OUTLIER_COUNT_SHARE, OUTLIER_TIME_SHARE = 3, 0.1, 0.4
#: Bytes read for each byte returned, from which a read is mostly waste.
READ_AMPLIFICATION = 8
QUEUED_SHARE = 0.3
#: Other programs have the cores if fetches wait this much for one while the job uses under that.
CROWDED_SHARE, OWN_SHARE = 0.15, 0.8
#: A worker's other threads matter from this much CPU time, beside its own or its time blocked.
HELPING_SHARE = 0.25
#: A single start is worth a finding from this long.
SLOW_START_SECONDS = 2.0
LARGE_PICKLE_BYTES = 16 * MB
LEAK_BYTES, COPIED_BYTES = 48 * MB, 32 * MB
LEAKED_DESCRIPTORS = 100
#: A hang that ended by itself is reported from this long.
LONG_HANG_SECONDS = 60.0
