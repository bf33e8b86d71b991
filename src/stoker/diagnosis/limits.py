"""The thresholds that the rules share. One that a single rule uses is in that rule's module."""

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
#: A change to the workers is preferred if it brings this share of what any other fix would.
WORKERS_SUFFICE = 0.85
#: Other programs have the cores if fetches spend the first share of their time waiting for one,
#: while the job uses less than the second share of them.
CROWDED_SHARE, OWN_SHARE = 0.15, 0.8
#: A worker's other threads matter from this much CPU time, beside its own or its time blocked.
HELPING_SHARE = 0.25
