"""What every command shares: the root, the transaction, `--json` and exit statuses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import click

from shadowfs import resources
from shadowfs.cli import completion, output
from shadowfs.errors import ConflictError, ShadowError, TransactionClosed, describe

if TYPE_CHECKING:
    from shadowfs.interface.drafts import Drafts
    from shadowfs.interface.transactions import TransactionControl
    from shadowfs.interface.workspaces import WorkspaceControl
    from shadowfs.reporter import Reporter
    from shadowfs.results import Change, Receipt
    from shadowfs.transaction import Transaction
    from shadowfs.workspace import Workspace

ERROR, CONFLICT = 1, 3
_ROOT_HELP = "The workspace. Default: the nearest directory upward with .shadowfs, else this one."
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}
# Importing one of these adds its commands to `app`. One that is named like the command is tried
# first, and then those that scripts run most.
_MODULES = (
    "transactions",
    "files",
    "run",
    "setup",
    "drafts",
    "history",
    "revising",
    "agents",
    "upkeep",
    "servers",
)
_JOBS = {
    "Run commands and agents": ("run", "draft", "setup"),
    "Review and undo": ("status", "diff", "review", "log", "undo"),
    "Stage a transaction": ("begin", "write", "edit", "rm", "mv", "cat", "path", "discard"),
    "End a transaction": ("commit", "propose", "rollback", "extend"),
    "Settle a conflict": ("reopen", "rebase", "resolve"),
    "Memory, messages and calls": ("memory", "send", "inbox", "resend", "effects"),
    "Serve agents": ("serve", "mcp", "hook"),
    "Upkeep": ("watch", "check", "recover", "prune"),
}
Function = Callable[..., Any]

path_argument = click.argument("path", shell_complete=completion.paths)
agent_option = click.option("--agent", default="default", help="Whose transaction it is.")


def id_argument(*states: str) -> Callable[[Function], Function]:
    """The `states` are those of the transactions that a shell's completion offers."""
    offers = completion.ids(*states)
    return click.argument("which", metavar="[ID]", required=False, shell_complete=offers)


def _show_log(context: click.Context, option: click.Parameter, count: int) -> None:
    if count:
        import logging

        logger = logging.getLogger("shadowfs")
        logger.setLevel(logging.INFO if count == 1 else logging.DEBUG)
        if not logger.handlers:
            logger.addHandler(handler := logging.StreamHandler())
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))


_VERBOSE: dict[str, Any] = {
    "count": True,
    "expose_value": False,
    "callback": _show_log,
    "show_default": False,
    "help": "Log each transaction's steps on standard error. -vv adds its paths.",
}


class _Commands(click.Group):
    """It imports modules until one has added the command that is asked for."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in sorted(_MODULES, key=lambda name: name != cmd_name):
            if cmd_name not in self.commands:
                import_module(f"{__package__}.{module}")
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self.get_command(ctx, "")
        return super().list_commands(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = [name for name in self.list_commands(ctx) if not self.commands[name].hidden]
        width = max(map(len, left))
        for job, names in {**_JOBS, "Other commands": left}.items():
            if listed := [name for name in names if name in left]:
                left[:] = [name for name in left if name not in listed]
                rows = [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in listed]
                with formatter.section(job):
                    formatter.write_dl(rows)


class WithSeparator(click.Command):
    """Keeps the words after `--` apart from its arguments, in the context's `meta["after"]`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta["after"] = args[: (at := args.index("--"))], args[at + 1 :]
        return super().parse_args(ctx, args)


@click.group(cls=_Commands, context_settings=_SETTINGS)
@click.option("-v", "--verbose", **_VERBOSE)
@click.option("-C", "root", metavar="ROOT", help=_ROOT_HELP, shell_complete=completion.directories)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--txn", "txn_id", metavar="ID", hidden=True, shell_complete=completion.live_ids)
@click.version_option(package_name="shadowfs")
def app(root: str | None, as_json: bool, txn_id: str | None) -> None:
    """Transactions for an ordinary directory.

    \b
      export SHADOWFS_TXN=$(shadowfs begin)
      echo 'print("hi")' | shadowfs write src/app.py
      shadowfs edit README.md 'old words' 'new words'
      shadowfs commit -m 'Say hi'

    Exit status: 0 done, 1 error, 2 usage, 3 conflict.
    """


@dataclass(eq=False, repr=False)
class Invocation:
    """One run of a command. It imports the engine on first use, so `--help` never does."""

    given_root: str | None
    json: bool
    txn_id: str | None
    stack: ExitStack
    sees_through_drafts: bool  # Inside a draft, it is about that draft's workspace.
    watch: bool = False  # A one-shot command has no use for a watcher.

    @cached_property
    def root(self) -> str:
        from shadowfs.interface.roots import find_root

        through = self.sees_through_drafts
        if self.given_root is None:
            return find_root(os.getcwd(), through_drafts=through)
        if through and self._draft_around:
            return find_root(os.path.realpath(self.given_root), through_drafts=True)
        return self.given_root

    @cached_property
    def _draft_around(self) -> tuple[str, str, str] | None:
        from shadowfs.interface.roots import find_draft

        return find_draft(os.path.realpath(self.given_root or "."))

    @property
    def draft_here(self) -> str | None:
        """The name of the draft in whose directory the command runs."""
        return self._draft_around and self._draft_around[0]

    @cached_property
    def drafts(self) -> Drafts:
        from shadowfs.interface.drafts import Drafts

        if self._draft_around and os.path.isdir(root := self._draft_around[2]):
            self.root = root  # Even if the draft has become a workspace of its own.
        return Drafts(self.workspace, self.reporter)

    @cached_property
    def reporter(self) -> Reporter:
        from shadowfs.cli.progress import Terminal

        return Terminal(as_json=self.json)

    def show_progress(self) -> None:
        """Of this command's staging and commits, if standard error is a terminal."""
        if self.reporter.shows_progress:
            self.control.report_to(self.reporter)
            self.stack.callback(self.reporter.progress, "")  # Before an error is printed.

    @cached_property
    def control(self) -> WorkspaceControl:
        from shadowfs.interface.workspaces import WorkspaceControl

        return WorkspaceControl(self.workspace)

    @cached_property
    def workspace(self) -> Workspace:
        from shadowfs.workspace import Workspace

        frontier = os.environ.get("SHADOWFS_FRONTIER") or None
        return self.stack.enter_context(Workspace(self.root, watch=self.watch, frontier=frontier))

    def id(self, argument: str | None = None) -> str:
        if not (txn_id := argument or self.txn_id):
            cause = "no transaction given. Pass --txn ID, or: export SHADOWFS_TXN=$(shadowfs begin)"
            raise click.UsageError(cause)
        if os.path.isdir(self.root) and not self.has_workspace:
            raise ShadowError(f"{self.root} has no transactions; name the workspace with -C")
        return txn_id

    @property
    def has_workspace(self) -> bool:
        return os.path.lexists(os.path.join(self.root, ".shadowfs"))

    def reading(self) -> Transaction | None:
        """The transaction to read through. Once it has committed, that is the workspace itself."""
        try:
            return self.transaction() if self.txn_id else None
        except TransactionClosed as closed:
            if closed.reason != "committed":
                raise
        return None

    def transaction(self, argument: str | None = None) -> Transaction:
        txn_id = self.id(argument)
        return self.workspace.transaction(txn_id)

    def path(self, given: str) -> str:
        """As in git, a path is relative to the current directory, or to the one that -C names."""
        draft = self._draft_around
        top = draft[1] if draft and draft[2] == self.root else self.root
        if self.given_root is not None or not given or os.getcwd() == top:
            return given
        return os.path.join(os.path.relpath(os.getcwd(), top), given)

    def resource(self, given: str) -> str:
        return given if resources.is_resource(given) else self.path(given)

    def scope(self, given: str) -> str:
        path = resources.path_of(given)
        return given if path is None else resources.of_path(self.path(path or "."))

    def show(self, data: Any, text: str | None = None) -> None:
        if self.json:
            output.print_json(data)
        elif text:
            output.print_text(text)

    def change_lines(
        self,
        txn_id: str,
        changes: list[Change],
        limit: int | None = None,
        stream: TextIO | None = None,
    ) -> list[str]:
        """A transaction's changes for people, with git's as commits and refs.

        If the `stream` that they are meant for is a terminal, a generated tree is one line.
        """
        if self.json:
            return []
        others, git = self.control.fold_changes(txn_id, changes)
        git += filter(None, [self.control.branch_move(txn_id)])
        is_terminal = output.is_terminal(stream or sys.stdout)
        others, trees = self.control.fold_generated(others) if is_terminal else (others, {})
        lines = output.changes(others[:limit])
        lines += [f"  and {more} more"] if (more := len(others) - len(lines)) else []
        lines += [output.line(f"  tree     {tree}/: {counts}") for tree, counts in trees.items()]
        return lines + [output.line(f"  git      {line}") for line in git]

    def show_diff(self, txn_id: str, paths: Sequence[str] = (), *, stat: bool = False) -> None:
        from shadowfs.cli import pager

        folded = not self.json and output.is_terminal(sys.stdout)
        found = self.control.diff(txn_id, paths, folded=folded)
        text = found.stat() if stat else found.patch()
        self.show({"diff": text}) if self.json else pager.page_patch(text)

    def show_receipt(self, receipt: Receipt) -> None:
        output.warn(receipt.warnings)
        lines = [f"committed {receipt.id}", *self.change_lines(receipt.id, receipt.changes)]
        self.show({"ok": True, **vars(receipt)}, "\n".join(lines))


def command(
    name: str | None = None,
    *,
    txn: bool = True,
    group: click.Group = app,
    sees_through_drafts: bool = False,
    **settings: Any,
) -> Callable[[Function], click.Command]:
    """Declare a command whose first parameter is an `Invocation`."""

    def declare(function: Function) -> click.Command:
        @wraps(function)
        def run(as_json: bool, txn_id: str | None = None, **arguments: Any) -> None:
            shared = click.get_current_context().find_root().params
            txn_id = txn_id or shared["txn_id"] or os.environ.get("SHADOWFS_TXN") or None
            as_json = as_json or shared["as_json"]
            try:
                with ExitStack() as stack:
                    cli = Invocation(shared["root"], as_json, txn_id, stack, sees_through_drafts)
                    function(cli, **arguments)
            except BrokenPipeError:
                raise  # click ends quietly.
            except (ShadowError, OSError, UnicodeError) as error:
                _fail(error, as_json)

        made = group.command(name, **settings)(run)
        if txn:
            hint = "A transaction's id, or a unique prefix. Default: $SHADOWFS_TXN."
            made.params.append(
                click.Option(
                    ["--txn", "txn_id"], metavar="ID", help=hint, shell_complete=completion.live_ids
                )
            )
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
        made.params.append(click.Option(["-v"], **_VERBOSE))
        return made

    return declare


def control_of(txn: Transaction) -> TransactionControl:
    from shadowfs.interface.transactions import TransactionControl

    return TransactionControl(txn)


def stdin() -> BinaryIO:
    if sys.stdin is None:
        raise click.UsageError("standard input is closed; pipe the content in")
    return sys.stdin.buffer


def _fail(error: Exception, as_json: bool) -> None:
    text = describe(error)
    if isinstance(error, PermissionError) and ".shadowfs/" in str(error.filename):
        text += " (another user has worked here; `chown -R` .shadowfs back to yourself)"
    reply: dict[str, Any] = {"ok": False, "error": text, "type": type(error).__name__}
    if isinstance(error, TransactionClosed):
        reply["reason"] = error.reason
    if conflict := isinstance(error, ConflictError):
        reply.update(txn_id=error.txn_id, conflicts=error.conflicts)
    if as_json:
        output.print_json(reply)
    text = output.error_text(error, text)
    output.print_text(text if conflict else f"error: {text}", sys.stderr)
    sys.exit(CONFLICT if conflict else ERROR)


def one_of(flags: dict[str, bool]) -> str | None:
    """Which of some mutually exclusive flags was given. click would take the last."""
    given = [name for name, value in flags.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"give only one of --{' and --'.join(given)}")
    return given[0] if given else None
