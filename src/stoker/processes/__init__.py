"""Child processes, threads, shared memory and Dask."""
