"""What each gap in a report means, and how to close it. `Backend.gaps` says which apply."""

from sandbox.backends import ALLOW_NAMESPACES

# Every machine that refuses namespaces has `modes-and-times`, so only that one says how.
GAPS = {
    "git-hooks": "Commands can change the repository's hooks and config; a change is reported, "
    "not prevented. Allow user namespaces.",
    "unwritable-paths": "A protected path in a writable folder can be changed; a change is "
    "reported, not prevented. Keep it outside the workspace.",
    "modes-and-times": "Commands can change the modes and times of the user's files outside the "
    f"workspace, and see whether a hidden file exists. {ALLOW_NAMESPACES}",
    "process-list": "Commands can see other processes' command lines. Allow user namespaces.",
    "terminals": "Commands can open the user's other terminals. Allow user namespaces.",
    "signals": "Commands can signal the user's other processes. Use Linux 6.12 or later, or allow "
    "user namespaces.",
    "orphans": "A command that calls setsid can outlive its session. Use Linux.",
    "shared-localhost": "The host can reach a session's listeners, and sessions can clash on a "
    "port. Allow user namespaces.",
    "shm-size": "/dev/shm is kept in the server's temp folder, and can fill it. Use Landlock, and "
    "allow user namespaces.",
    "named-pipes": "Commands can write to the host's named pipes in folders that they may only "
    "read. Use Landlock.",
    "owners-files": "Commands run as the workspace's owner, and can read that user's private files "
    "outside the hidden folders. Give the checkout to a user who owns nothing else.",
    "no-udp": "UDP carries nothing, not even on localhost, and SO_REUSEPORT does nothing. Allow "
    "user namespaces, or pass --network, which opens the whole network.",
    "no-tmp": "Commands cannot write to /tmp, only to $TMPDIR. Allow user namespaces and keep "
    "what commands may only read out of /tmp; or, in workspace-write, pass --writable /tmp, which "
    "shares the host's.",
    "no-message-queues": "Commands get no message queues and no System V semaphores. Allow user "
    "namespaces.",
    "no-root-toolchains": "Commands run as the workspace's owner, who cannot reach some "
    "toolchains. Install them outside root's home, or allow user namespaces.",
    "no-localhost": "Commands cannot serve or connect on localhost. Allow user namespaces, or pass "
    "--network, which opens the whole network.",
    "no-shared-memory": "Commands cannot use System V memory, nor /dev/shm, which Python's process "
    "pools need. --writable /dev/shm shares that with the host. Run outside any other sandbox "
    "that intercepts system calls, with process_vm_readv allowed and Yama's ptrace_scope below 2.",
    "no-ref-deletion": "In a linked worktree git cannot delete a branch, or tidy up after a "
    "cherry-pick or rebase. Use Landlock, outside any other sandbox that intercepts system calls.",
    "no-unix-sockets": "Commands get socket pairs, but no named Unix sockets, not even their own. "
    "Use Landlock, outside any other sandbox that intercepts system calls.",
    "no-unix-datagrams": "Named Unix sockets carry only streams, and forget options that were set "
    "before bind or connect. Use a kernel with Landlock ABI 9 or later.",
    "no-cross-folder-renames": "A rename or link across folders fails with EXDEV (`mv` copies "
    "instead). Use Linux 5.19 or later.",
}
