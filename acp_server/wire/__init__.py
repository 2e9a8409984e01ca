"""ACP on stdio, from the descriptors up: stdio, framing, JSON-RPC, the methods."""
