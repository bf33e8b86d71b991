"""The engine's thresholds. docs/loader.md states the ones that users can meet."""

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30

# Buffers
#: malloc recycles smaller blocks by itself; larger ones come as fresh pages, which cost faults.
RECYCLED_BYTES = 128 * KB
#: Private buffers that a process remembers.
PRIVATE_BUFFERS = 32
#: Spare buffers and arenas are freed this long after the last epoch has ended.
IDLE_SECONDS = 2.0
#: A worker's smaller tensors travel inside the message, so keeping labels keeps no shared buffer.
SHARED_BYTES = 16 * KB
#: A longer message goes through the shared buffer, so that a worker never blocks on its pipe.
MESSAGE_BYTES = 32 * KB
#: Once the user holds this much of a worker's arena, further batches are copied out of it.
LENT_BLOCKS, LENT_BYTES = 512, 1 * GB
#: A worker's arena, as address space. What doesn't fit goes through the pipe.
ARENA_BYTES, LEAST_ARENA_BYTES = 16 * GB, 1 * MB
#: Under `ulimit -v`, an arena takes no more than this share of the address space that is left.
ARENA_ADDRESS_SHARE = 1 / 32
#: The largest block that a worker's heap serves, which is glibc's most, and what it keeps free.
HEAP_BLOCK_BYTES, HEAP_SPARE_BYTES = 32 * MB, 128 * MB

# Prefetching
#: Behind a slow batch, prefetching deepens up to all three of these.
DEEP_BYTES, DEEP_MEMORY_SHARE, DEEP_BATCHES_PER_WORKER = 512 * MB, 0.1, 32
#: How far "auto" reads the sampler ahead. It is fixed so that the worker count can't show.
AUTO_LOOKAHEAD = 64
#: "auto" finds the end of one of torch's seeded samplers when torch would with this many workers.
AUTO_AS_WORKERS = 2
#: Known code reads a batch in the background for each of this many threads, and at least two.
THREADS_A_READ = 2
#: Up to this many times as many are read at once, where reads wait for storage.
WAITING_FACTOR = 4
#: A quicker read of known code is not worth handing to a thread.
INLINE_READ_SECONDS = 300e-6
#: Known code on tensors is not read on threads. After this many slow reads in a row, workers do it.
SLOW_READS, WORKER_READ_SECONDS = 8, 2e-3
#: While it reads ahead, "auto" looks for changes to the dataset no more often than this.
LOOK_SECONDS = 1e-3
#: A copy of all rows stands in for workers if it is no larger, and takes no longer to make.
COPY_BYTES, COPY_SECONDS = 128 * MB, 0.2
#: Where workers were asked for, small batches of mere rows are read up to this much at a time.
BUNDLE_BATCHES, BUNDLE_BYTES = 64, 512 * KB
#: Known code is given up for an epoch once this many of its reads fail, and this share of them.
FAILED_READS, FAILED_READS_SHARE = 3, 0.2

# num_workers="auto"
#: What a batch costs the main process when a worker makes it. It is measured between these two.
HANDOVER_SECONDS, LONGEST_HANDOVER_SECONDS = 150e-6, 300e-6
#: The most workers, and the most on few cores, for work that blocks.
AUTO_WORKERS, AUTO_BLOCKED_WORKERS = 64, 16
#: Workers can make this many times the batches that training takes.
AUTO_HEADROOM = 1.3
#: The weight of the latest batch in the averages.
AUTO_WEIGHT = 0.1
#: Batches before doing without workers, and batches with workers to spare before any leave.
AUTO_EVIDENCE, AUTO_SPARE_BATCHES = 16, 32
#: Workers that had to come back stay until this many times as many batches have been made.
AUTO_RETURN_FACTOR = 2
#: The most that a batch which the main process made can count for.
AUTO_PAUSE_SECONDS = 4 * LONGEST_HANDOVER_SECONDS
#: An epoch with more work than this is worth the start of workers, whatever it took last time.
AUTO_SHORT_EPOCH_SECONDS = 1.0
#: A first batch that takes longer starts a worker on each core.
AUTO_FIRST_WAIT_SECONDS = 0.05
#: More workers may take this share of the free memory, each counted as no less than this.
AUTO_MEMORY_SHARE, WORKER_BYTES = 0.5, 64 * MB

# Threads
#: Known code spreads a batch over no more cores than this.
KNOWN_CODE_CORES = 32
AUTO_THREADS, MAX_THREADS = 64, 1024
#: The batch size to assume where a batch sampler hides it.
USUAL_BATCH = 16
#: `threads="auto"` adds threads while the process uses less of a core than this.
BUSY_SHARE = 0.6
#: Up to this many are added even so, as the training step may be what keeps the process busy.
FEW_THREADS = 16
#: What `threads="auto"` gives to known code, which can't tell how long its reads block.
KNOWN_CODE_THREADS = 32

# Faults
HANG_WARNING_SECONDS = 60.0
#: How often a waiting loop checks for what no pipe can tell it.
POLL_SECONDS = 0.25
#: How long a worker may take to finish its sample when it is told to stop, as in torch; and how
#: long it then has to heed SIGTERM.
EXIT_SECONDS, TERMINATE_SECONDS = 5.0, 0.1
#: A sample that was being fetched at this many deaths is their cause.
DEATHS_TO_BLAME = 2
#: Deaths in a row, with nothing begun, after which a worker isn't replaced.
EARLY_DEATHS = 5

# Skipping
SKIPPED_SHARE = 0.1
#: A small dataset may lose this many samples, though never more than half.
SKIPPED_FLOOR = 10
#: With no good sample in between, this many mean a fault that is not in the samples.
SKIPPED_IN_A_ROW = 1000
