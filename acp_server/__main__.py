"""`python -P -m acp_server`. Without -P, Python would import from the current folder."""

from acp_server.cli import main

main()
