"""The coordinate-descent solver for a penalized quadratic, written for one lane and batched with `vmap`."""
