"""What fits in this machine's memory."""

import os

# Where the system does not say, a modest machine is assumed.
MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 * 2**30


def require_memory(n_numbers: int, what: str, advice: str) -> None:
    """Refuse at once a job that would need more float64 numbers than there is room for."""
    if 8 * n_numbers > MEMORY:
        raise MemoryError(
            f"{what} would need about {8e-9 * n_numbers:,.0f} GB, and this machine has {1e-9 * MEMORY:,.0f} GB. "
            + advice
        )
