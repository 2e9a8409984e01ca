"""Lists the skills of the workspace and the home folder, and offers `skill` to load one."""

import os

from harness_core.api import HOME, READABLE, SANDBOX, SESSION_START, Plugin, Scope, Session
from harness_core.plugins.guidance import folders_to_root

FOLDERS = (".agents/skills", ".claude/skills")


async def _offer_skills(session: Session) -> None:
    wanted = session.spec.tools
    if wanted is not None and "skill" not in wanted:
        return
    folders = [f"{folder}/{name}" for folder in folders_to_root(session) for name in FOLDERS]
    folders.append(f"{session.scope.get(HOME)}/skills")
    present = [folder for folder in folders if os.access(folder, os.F_OK)]
    if present or wanted:
        from harness_core.plugins.guidance.skill_files import offer_skills

        await offer_skills(session, present)


def _operators_skills(folder: str) -> list[str]:
    """The home is hidden, but a skill may come with scripts and references."""
    if not os.access(folder, os.F_OK):
        return []
    from harness_core.plugins.guidance.skill_files import linked_skills

    return [folder, *linked_skills(folder)]


def apply(scope: Scope, config: object) -> None:
    scope.add(READABLE, lambda cwd: _operators_skills(f"{scope.get(HOME)}/skills"))
    scope.add(SESSION_START, _offer_skills)


PLUGIN = Plugin(apply, needs=(HOME, SANDBOX))
