"""From rows of X to the solver's problem and back. Every function here runs on NumPy and on JAX arrays."""
