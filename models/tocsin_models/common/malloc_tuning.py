"""Tuning of glibc's malloc for large arrays."""

# Just below the upper limit (32 MiB) of glibc's dynamic mmap threshold.
_BLOCK_BYTES = 31 * 2**20


def raise_mmap_threshold() -> None:
    """Allocate and free one large block, so that glibc serves smaller arrays from the heap.

    glibc calls mmap for each allocation above its threshold, and raises the threshold to the size of the largest block
    freed. See M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(_BLOCK_BYTES)
