"""Policies and features that attach to the loop without changing it."""
