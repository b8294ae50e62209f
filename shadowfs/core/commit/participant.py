"""How a feature takes part in a commit. Messages, tool calls and git all do it this way.

The methods are called in the order in which they stand here.
"""

from collections.abc import Callable
from contextlib import ExitStack

from shadowfs.core.promotion.plan import Step
from shadowfs.core.store.records import Record
from shadowfs.fs.fingerprint import Fingerprint
from shadowfs.results import Effect, Receipt


class NotYet(Exception):
    """Let go of the transaction's lock, call `pause`, and then try again."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self.pause = pause


class Veto(Exception):
    """Why there can be no commit. If it is `final`, the transaction is rolled back too."""

    def __init__(self, why: str, *, final: bool) -> None:
        super().__init__(why)
        self.final = final


class Participant:
    """Each method does nothing by default. All but `finish` run under the transaction's lock."""

    may_give_way = False

    def gate(self, held: ExitStack, started: float) -> None:
        """Raise `NotYet` or `Veto` unless the commit may go on.

        What is put on `held` is kept until the commit has ended. `started` is the monotonic time
        of the first try.
        """

    def prepare(self) -> list[str]:
        """Make new versions for one attempt, and give the names of the blobs to flush."""
        return []

    def give_way(self) -> bool:
        """After a conflict, resolve those that lose no work. Says whether there were any."""
        return False

    def steps(self) -> list[tuple[Step, Fingerprint]]:
        """Under the commit lock: more steps for the plan, each with what its path holds now."""
        return []

    def describe(self, record: Record) -> None:
        """Under the commit lock: add to the journal record."""

    def finish(self, receipt: Receipt | None) -> list[Effect]:
        """With no lock held, after any ending: do what is owed, and give what is left of it.

        It may be called again. `receipt` is given once, to the caller that committed.
        """
        return []
