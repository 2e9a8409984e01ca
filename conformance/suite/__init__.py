"""The stateful suite: a parent that misbehaves, a model that misbehaves, and a judge."""
