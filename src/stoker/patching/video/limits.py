"""The thresholds of the cache of video frames."""

#: Frames that are stored together, once clips have come back to them.
BLOCK_FRAMES = 256
#: They are decoded this many at a time, by a reader that gives several at once.
FILL_FRAMES = 16
#: A block is filled when misses have decoded this share of its length.
MISSED_SHARE = 1 / 3
#: A reader's own misses count for less, so that one pass over a video never fills it.
OWN_MISS_WEIGHT = 1 / 4
#: What a seek costs at least, in frames.
SEEK_FRAMES = 16
#: The frames of one clip serve only the same clip again, so they give way to whole blocks.
CLIP_WORTH = 1 / 8
#: A codec that is quicker than this costs little more than a hit would.
LEAST_SECONDS_A_BYTE = 0.2e-9
#: What a codec is taken to have cost before it is timed.
FIRST_SECONDS, FIRST_BYTES = 0.001, 10**6
#: This share of an epoch's time may go into storing frames, beyond the time that has been saved.
SPARE_SHARE = 0.05
#: A longer pause between two clips is the program's other work, such as validation.
LONGEST_PAUSE_SECONDS = 1.0
#: This much may be owed for a video that comes back within an epoch, as it may repay it then.
LOAN_SECONDS = 0.25
#: A clip or a block that has been started is left unfinished at this debt.
MOST_DEBT_SECONDS = 0.5
#: A block is started with this much time for it: what H.264 takes, less the miss that it replaces.
FILL_SECONDS_A_BYTE = 1e-9
#: What a hit costs, for each frame and for each byte.
HIT_SECONDS, HIT_SECONDS_A_BYTE = 30e-6, 0.25e-9
