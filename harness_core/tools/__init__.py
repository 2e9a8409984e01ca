"""The tools that work on the machine, all through the sandbox, and the system prompt."""
