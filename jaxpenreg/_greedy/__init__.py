"""Paths that take one column at a time, each written for one lane: LARS, forward stagewise and forward stepwise."""
