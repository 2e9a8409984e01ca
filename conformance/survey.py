"""`python -m conformance.survey [PEER…]`: what `conform` says of the peers, offline."""

import subprocess
import sys

from conformance.conform import conclude, examine
from conformance.peers import PEERS, has_loopback_only, loopback_only
from conformance.suite.subjects import Subject


def main(names: list[str]) -> int:
    if unknown := set(names) - PEERS.keys():
        sys.exit(f"no peer {min(unknown)!r}; choose from: {', '.join(PEERS)}")
    peers = [PEERS[name] for name in names or PEERS]
    for peer in peers:
        peer.install()
    if not has_loopback_only():
        return subprocess.call(loopback_only([sys.executable, "-m", "conformance.survey", *names]))
    for peer in peers:
        print(f"\n{peer.package}", flush=True)
        conclude(examine(Subject(peer.launch), steps=500, seed=0, shrink_seconds=60))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
