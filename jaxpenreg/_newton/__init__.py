"""Any family on chosen columns of X: a proximal Newton loop around the solver, for one lane."""
