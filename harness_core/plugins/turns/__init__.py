"""What a parent can ask of a turn: budgets, a check, a schema and a list of changes."""
