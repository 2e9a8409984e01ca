"""Model providers: one HTTP exchange, three wire formats."""

import sys

# httpx imports its own command line wherever click and rich are installed, which takes 50 ms.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
