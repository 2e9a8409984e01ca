"""A session as an append-only list of typed events, and the state that follows from it."""
