"""Sessions, turns, the loop and the tool pipeline."""
