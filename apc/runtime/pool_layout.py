"""The memory of a thread pool, in 8-byte words. The runtime provides it, and native code uses it.

Words that different threads write are on different cache lines.
"""

START, STOP = "apc_pool_start", "apc_pool_stop"

STATE, TASK, FRAME, CHUNK, THREADS = range(5)
SLEEPERS, STOPPING = 16, 17
TRACE = 24
"""Null, or where the next launch writes the `timespec` of its end."""
MUTEX, CONDITION = 32, 48

SHARES, SHARE_WORDS = 64, 16
NEXT, END, POOL, NUMBER, HANDLE = range(5)
"""In each thread's share."""

MAX_THREADS = 1024
