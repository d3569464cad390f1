"""What a process does with the memory that it frees."""

import ctypes
import platform

# Left to itself, glibc comes to keep blocks of up to 32 MB for each thread, and a stream of large photos piles them up.
SERVING = 4 * 2**20
# It would also hand each large tensor's pages back to the kernel, and fault them in again every step.
TRAINING = 2**30


def keep_freed_blocks(largest: int) -> None:
    """Larger ones go back to the system at once."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, largest)
