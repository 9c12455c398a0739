"""The memory of a thread pool, in 8-byte words. The runtime provides it, and native code uses it.

A caller may rely only on the functions, and on TRACE, CANCELLED, POLL and POLLER. The rest is
private to the code, and may differ from one file to another. Words that different threads write
are on different cache lines.
"""

BYTES = "apc_pool_bytes"
START = "apc_pool_start"
STOP = "apc_pool_stop"
NOW = "apc_now"
"""The functions that a model exports for its pool. BYTES gives its size for a number of threads,
and NOW reads the clock, in nanoseconds."""

TASK, FRAME, CHUNK, TEAM, THREADS = range(5)
SLEEPERS = 16
STOPPING = 17
TRACE = 24
"""Null, or the address of the time of the last launch's end, by NOW, followed by the time that
each launch has taken so far."""
CANCELLED = 25
"""Any thread may set it, to end a run at the next step of a `while` loop."""
POLL = 28
"""Null, or a function that a `while` loop calls now and then if it runs on the thread POLLER. A
result other than 0 cancels the run."""
POLLER = 29
NEXT_POLL = 30
MUTEX = 32
"""It has 128 bytes, twice what any system needs. So has each CONDITION."""

BUFFERS = 64
"""The growable buffers. Each is the address and the capacity of memory that native code grows,
and frees at STOP."""
BUFFER_WORDS = 2
MAX_BUFFERS = 1024

SHARES = BUFFERS + BUFFER_WORDS * MAX_BUFFERS
SHARE_WORDS = 32
STATE, NEXT, END, POOL, NUMBER, HANDLE = range(6)
CONDITION = 16
"""In each thread's share."""

MAX_THREADS = 1024
