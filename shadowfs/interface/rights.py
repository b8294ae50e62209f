"""Holding a transaction to what one agent may change."""

from typing import Protocol

from shadowfs.core.staging.view import Rights, View
from shadowfs.git.layout import GitPaths


class AgentRights(Rights, Protocol):
    def require_git_consent(self, path: str) -> None:
        """Called for a path that can make git run code."""


class Confinement:
    """Only the view can tell a git directory that is not called `.git`."""

    def __init__(self, rights: AgentRights, view: View) -> None:
        self._rights = rights
        self._view = view

    def require_visible(self, path: str) -> None:
        self._rights.require_visible(path)

    def require_changeable(self, path: str, *, as_parent: bool = False) -> None:
        self._rights.require_changeable(path, as_parent=as_parent)
        if GitPaths.of_view(self._view).runs_code(path):
            self._rights.require_git_consent(path)
