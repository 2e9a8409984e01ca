"""Which plugins run: bundles of rows, stacked by a profile and changed by patches."""
