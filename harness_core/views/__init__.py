"""What people and programs read from a stored log. None of it is on the wire."""
