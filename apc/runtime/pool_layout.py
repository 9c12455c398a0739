"""The memory of a thread pool, in 8-byte words. The runtime provides it, and native code uses it.

Words that different threads write are on different cache lines.
"""

START, STOP = "apc_pool_start", "apc_pool_stop"

STATE, TASK, FRAME, CHUNK, THREADS = range(5)
SLEEPERS, STOPPING = 16, 17
TRACE = 24
"""Null, or the address of the time of the last launch's end, in nanoseconds on the monotonic
clock, followed by the time that each launch has taken so far."""
CANCELLED = 25
"""Any thread may set it, to end a run at the next step of a `while` loop."""
CLOCK = 26
POLL, POLLER, NEXT_POLL = 28, 29, 30
"""Null, or a function that a `while` loop calls now and then if it runs on the thread POLLER. A
result other than 0 cancels the run."""
MUTEX, CONDITION = 32, 48

CELLS, CELL_COUNT = 64, 1024
"""Each is the address and the capacity of memory that native code grows, and frees at STOP."""
SHARES, SHARE_WORDS = CELLS + 2 * CELL_COUNT, 16
NEXT, END, POOL, NUMBER, HANDLE = range(5)
"""In each thread's share."""

MAX_THREADS = 1024
