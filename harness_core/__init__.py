"""The agent itself: kernel, log, loop, tools, providers and plugins. Knows nothing of ACP."""
