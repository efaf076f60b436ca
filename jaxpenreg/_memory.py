"""What fits in this machine's memory."""

import os

import jax

# Where the system does not say, a modest machine is assumed.
MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 * 2**30


def device_room(itemsize: int) -> int:
    """The numbers that lanes may hold at once: a third of the accelerator's memory, or else 2 GiB."""
    # Processes must batch alike, or their reductions would not match, and their devices may differ.
    figures = jax.local_devices()[0].memory_stats() if jax.process_count() == 1 else None
    limit = (figures or {}).get("bytes_limit", 3 * 2**31)
    return limit // 3 // itemsize


def require_memory(n_numbers: int, what: str, advice: str) -> None:
    """Refuse at once a job that would need more float64 numbers than there is room for."""
    if 8 * n_numbers > MEMORY:
        raise MemoryError(
            f"{what} would need about {8e-9 * n_numbers:,.0f} GB, and this machine has {1e-9 * MEMORY:,.0f} GB. "
            + advice
        )
