"""`python -m conformance.soak`: a long, strict run against this installation's server."""

import argparse
import random
import sys

from conformance.conform import conclude, examine
from conformance.suite.subjects import Subject, command

SERVER = [sys.executable, "-m", "acp_server", "serve"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance.soak", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}", flush=True)
    subject = Subject(command(SERVER), strict=True)
    return conclude(examine(subject, arguments.steps, arguments.seed, shrink_seconds=60))


if __name__ == "__main__":
    sys.exit(main())
