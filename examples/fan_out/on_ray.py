"""The fan-out of worktrees.py on a Ray cluster: each worker clones and runs one server.

python on_ray.py GIT_URL "First task" "Second task" --check "pytest -q" --workers 4

Every node needs git, acp-harness and the provider's key. RAY_ADDRESS names the cluster.
"""

import subprocess
import tempfile
from pathlib import Path

import anyio
import ray
import worktrees
from ray import cloudpickle

cloudpickle.register_pickle_by_value(worktrees)  # so that the nodes need no copy of it


@ray.remote(max_retries=0)  # a rerun would pay for the model again
def worker(url: str, tasks: list[str], demands: worktrees.Demands) -> list[worktrees.Report]:
    with tempfile.TemporaryDirectory() as folder:
        clone = f"{folder}/clone"
        subprocess.run(["git", "clone", "--quiet", "--", url, clone], check=True)
        reports = anyio.run(worktrees.fan_out, clone, tasks, demands, Path(folder))
    # The worktrees are gone; each patch is in its report, and each log stays on this node.
    return [
        report | {"worktree": None, "node": ray.util.get_node_ip_address()} for report in reports
    ]


def gathered(job: ray.ObjectRef, tasks: list[str]) -> list[worktrees.Report]:
    try:
        return ray.get(job)
    except ray.exceptions.RayError as error:  # one lost node does not end the others
        return [{"task": task, "ok": False, "error": str(error)} for task in tasks]


if __name__ == "__main__":
    parser = worktrees.command_line(__doc__)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    size = -(-len(given.tasks) // max(given.workers, 1))
    shares = [given.tasks[start : start + size] for start in range(0, len(given.tasks), size)]
    ray.init(log_to_driver=False)
    jobs = [worker.remote(given.repository, share, worktrees.demands_of(given)) for share in shares]
    worktrees.finish([report for part in map(gathered, jobs, shares) for report in part])
