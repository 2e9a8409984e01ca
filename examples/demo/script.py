"""What the scripted model does when no real one is configured. All that it calls really runs."""

from conformance.model import Reply, bash, call, calls, say


def replies(tests: str, note: str) -> list[Reply]:
    fix = {"old_string": "total = int(", "new_string": "total += int("}
    write = {"file_path": note, "content": "parse() kept only the last unit; now it adds them.\n"}
    ask = {
        "sandbox_permissions": "danger-full-access",
        "justification": "The task wants the note outside the repository.",
    }
    return [
        calls(bash(tests), call("read", file_path="durations.py"), text="First, what fails."),
        calls(call("edit", file_path="durations.py", **fix), bash(tests)),
        call("write", **write),
        call("write", **write, **ask),
        say("parse() overwrote its total for each unit; now it adds. Both tests pass."),
    ]
