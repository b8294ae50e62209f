"""The only place that changes the workspace or `.shadowfs`.

Each name in `MUTATING` makes exactly one system call, and everything else here is built from
them. Callers write `osfs.link(...)`, never `from osfs import link`, so that the fault injector can
stand in for any one call.
"""

import errno
import mmap
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

from shadowfs.fs import descriptors, mounts, native

with suppress(ImportError):  # Opening a workspace reports an unsupported platform.
    import fcntl

MUTATING = (
    "create",
    "write",
    "truncate",
    "clone",
    "mkdir",
    "rmdir",
    "link",
    "symlink",
    "whiteout",
    "unlink",
    "replace",
    "chmod",
    "chown",
    "utime",
    "setxattr",
    "removexattr",
    "fsync",
    "syncfs",
)
CHUNK = 1 << 20

# syncfs also waits for other programs' data, so it only pays for a large batch.
_SYNCFS_FROM = 32
_FICLONE = 0x40049409
_NO_FULL_FSYNC = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY}
_NO_LINKS = {errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}


def backend() -> object:
    """The `os` module in use, which pyfakefs swaps for its own."""
    return os


def simulated() -> bool:
    """Whether descriptors are pyfakefs's, and so must never reach the kernel."""
    return type(os) is not ModuleType


def create(path: str, mode: int = 0o666, flags: int = os.O_WRONLY | os.O_EXCL) -> int:
    if simulated():  # pyfakefs ignores the umask when it is given a mode.
        os.umask(mask := os.umask(0))
        mode &= ~mask
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, mode)


def write(fd: int, data: bytes | memoryview) -> int:
    return os.write(fd, data)


def truncate(fd: int, size: int) -> None:
    os.ftruncate(fd, size)


def clone(source_fd: int, fd: int) -> bool:
    """Share the source's blocks, where the file system has reflinks."""
    if sys.platform != "linux" or simulated():
        return False
    try:
        fcntl.ioctl(fd, _FICLONE, source_fd)
    except OSError:
        return False
    return True


def mkdir(path: str, mode: int = 0o700) -> None:
    os.mkdir(path, mode)


def rmdir(path: str, at: int | None = None) -> None:
    os.rmdir(path, dir_fd=at)


def link(source: str, path: str, at: int | None = None) -> None:
    os.link(source, path, dst_dir_fd=at, follow_symlinks=False)


def symlink(target: str, path: str) -> None:
    os.symlink(target, path)


def whiteout(path: str) -> None:
    """What hides a name in an overlay. It is the one device that anybody may make."""
    os.mknod(path, stat.S_IFCHR, 0)


def unlink(path: str, at: int | None = None) -> None:
    os.unlink(path, dir_fd=at)


def replace(source: str, path: str, at: int | None = None) -> None:
    os.replace(source, path, dst_dir_fd=at)


def chmod(path: str, mode: int, at: int | None = None) -> None:
    os.chmod(path, mode, dir_fd=at)


def chown(path: str, uid: int, gid: int) -> None:
    os.chown(path, uid, gid, follow_symlinks=False)


def utime(path: str, mtime_ns: int, at: int | None = None) -> None:
    os.utime(path, ns=(mtime_ns, mtime_ns), dir_fd=at, follow_symlinks=False)


setxattr, removexattr, syncfs = native.setxattr, native.removexattr, native.syncfs


def fsync(fd: int, whole_drive: bool = True) -> None:
    """On macOS the data stays in the drive's cache, until a call with `whole_drive` empties it."""
    # A failed fsync may have dropped the dirty pages, so no caller ever tries it again.
    if sys.platform == "darwin" and whole_drive and not simulated():
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _NO_FULL_FSYNC:  # As on SMB, where nothing was tried.
                raise
    os.fsync(fd)


class closing:
    """Closes a descriptor at the end of a `with` block. A generator would take twice as long."""

    def __init__(self, fd: int, close: Callable[[int], None] | None = None) -> None:
        self._fd = fd
        self._close = close or os.close

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *exc_info: object) -> None:
        self._close(self._fd)


def reading(path: str) -> closing:
    """Opens a file that this process may have locks on."""
    return closing(open_to_read(path), descriptors.close)


def opener(path: str, flags: int) -> int:
    """For the built-in `open`, which may truncate the file."""
    return create(path, flags=flags)


def write_all(fd: int, data: bytes) -> None:
    done = write(fd, data) if data else 0
    while done < len(data):
        done += write(fd, memoryview(data)[done:])


def write_new(path: str, data: bytes, mode: int = 0o666, *, start: bool = False) -> None:
    """With `start`, the disk begins on it now, so that a later flush has less to wait for."""
    fd = create(path, mode)
    try:
        write_all(fd, data)
        if start and sys.platform == "linux" and not simulated():
            native.start_writeback(fd)
    finally:
        os.close(fd)


def overwrite(path: str, data: bytes) -> None:
    """Write a file in place. It grows first, so that a full disk leaves it as it was."""
    with closing(os.open(path, os.O_WRONLY | os.O_NOFOLLOW)) as fd:
        size = os.lseek(fd, 0, os.SEEK_END)
        try:
            write_all(fd, data[size:])
        except OSError:
            truncate(fd, size)
            raise
        os.lseek(fd, 0, os.SEEK_SET)
        write_all(fd, data[:size])
        truncate(fd, len(data))


def write_atomically(path: str, data: bytes, *, durable: bool = True) -> None:
    """Replace one of shadowfs's own small files whole."""
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        write_new(temporary, data, 0o600)
        if durable:
            flush([temporary])
        replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            unlink(temporary)
        raise
    if durable:
        flush([os.path.dirname(path)])


def open_to_read(path: str) -> int:
    """Follows no symlink, and does not block on a FIFO. End with `descriptors.close`."""
    if (fd := descriptors.reuse(path)) is not None:
        return fd
    if type(os) is ModuleType or os.path.isdir(path):
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    return open(path, "rb").fileno()  # pyfakefs's os.open resets the file's mode and ctime.


def open_directory(path: str, at: int | None = None) -> int:
    """Follows no symlink, and on Linux needs no permission to list the directory."""
    path_only = 0 if simulated() else getattr(os, "O_PATH", 0)
    return os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW | path_only, dir_fd=at)


def is_read_only(path: str) -> bool:
    return not simulated() and bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def same_mount(one: str, other: str) -> bool:
    if os.lstat(one).st_dev != os.lstat(other).st_dev:
        return False
    # A bind mount shares its device number. Linux compares mounts before it looks for the
    # source, so renaming a name that never exists gives the answer, and changes nothing.
    try:
        os.rename(f"{one}/no-such-file", f"{other}/no-such-file")
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def read(path: str) -> bytes:
    mounts.refresh(path)
    with open(path, "rb") as file:
        return file.read()


def copy(source: str, path: str, *, in_place: bool = False) -> None:
    """Copy a file with its holes, by reflink if possible. `in_place` writes over a file."""
    flags = os.O_WRONLY | (os.O_TRUNC if in_place else os.O_EXCL)
    with reading(source) as source_fd, closing(create(path, flags=flags)) as fd:
        if clone(source_fd, fd):
            return
        info = os.fstat(source_fd)
        if not simulated() and info.st_blocks * 512 < info.st_size:
            _copy_around_holes(source_fd, fd, info.st_size)
        while chunk := os.read(source_fd, CHUNK):
            write_all(fd, chunk)


def copy_listed(source: str, path: str, info: os.stat_result, try_clone: bool) -> bool:
    """Like `duplicate`, in fewer calls, for a file whose stat is known. True if it was cloned."""
    if try_clone and sys.platform == "darwin" and native.clonefile(source, path):
        return True
    if info.st_size > CHUNK or simulated():
        duplicate(source, path)
        return try_clone
    with reading(source) as source_fd, closing(create(path, 0o600)) as fd:
        if not (cloned := try_clone and clone(source_fd, fd)):
            while chunk := os.read(source_fd, max(info.st_size, 4096)):
                write_all(fd, chunk)
        os.chmod(fd, info.st_mode & 0o7777)
        os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))
    return cloned


def copy_with_cp(sources: list[str], directory: str) -> bool:
    """Copy whole trees into a directory, with their modes and dates. False if any of it failed."""
    import subprocess

    clones = "-c" if sys.platform == "darwin" else "--reflink=auto"
    with suppress(OSError):
        command = ["cp", "-RPp", clones, *sources, directory]
        return not subprocess.run(command, capture_output=True).returncode
    return False


def _copy_around_holes(source_fd: int, fd: int, size: int) -> None:
    """Leaves both descriptors at the end of what it copied, which is nothing if none can tell."""
    done = 0
    while done < size:
        try:
            start = os.lseek(source_fd, done, os.SEEK_DATA)
            end = os.lseek(source_fd, start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The rest is a hole.
                truncate(fd, done := size)
            break
        done = os.lseek(fd, os.lseek(source_fd, start, os.SEEK_SET), os.SEEK_SET)
        while chunk := os.read(source_fd, min(CHUNK, end - done)):
            write_all(fd, chunk)
            done += len(chunk)
        if done == start:
            break
    os.lseek(fd, os.lseek(source_fd, done, os.SEEK_SET), os.SEEK_SET)


def dates_mapped_writes(probe: str) -> bool:
    """Whether a write through `mmap` moves a file's date here. On tmpfs, after a read, not."""
    with closing(create(probe, 0o600, os.O_RDWR | os.O_EXCL)) as fd:
        write_all(fd, b"\0")
        before = os.fstat(fd).st_mtime_ns - 10**10
        with suppress(OSError):
            utime(probe, before)
            before = os.fstat(fd).st_mtime_ns
            with mmap.mmap(fd, 1) as mapped:
                mapped[0] += 1
            return os.fstat(fd).st_mtime_ns != before
    return False


def copy_tree(source: str, path: str) -> None:
    """Copy a file, a symlink or a directory with all in it. Special files are left out."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        mkdir(path)
        for name in os.listdir(source):
            copy_tree(f"{source}/{name}", f"{path}/{name}")
        chmod(path, stat.S_IMODE(mode))
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        duplicate(source, path)


def duplicate(source: str, path: str) -> None:
    """Copy a file or a symlink, with its mode and mtime."""
    info = os.lstat(source)
    if stat.S_ISLNK(info.st_mode):
        symlink(os.readlink(source), path)
        return
    if not stat.S_ISREG(info.st_mode):
        raise OSError(errno.ENOTSUP, "a special file cannot be copied", source)
    copy(source, path)
    chmod(path, stat.S_IMODE(info.st_mode))
    utime(path, info.st_mtime_ns)


def try_link(source: str, path: str, at: int | None = None) -> bool:
    """Make a hard link. False where the file system, or the file's owner, allows none."""
    try:
        link(source, path, at)
    except OSError as error:
        if error.errno in _NO_LINKS:
            return False
        raise
    return True


def link_or_copy(source: str, path: str) -> None:
    if try_link(source, path):
        return
    # The copy gets its name only when it is whole, since recovery trusts the name.
    partial = f"{path}.tmp"
    remove_tree(partial)
    duplicate(source, partial)
    if not os.path.islink(partial):
        flush([partial])
    replace(partial, path)


def make_dirs(path: str, mode: int = 0o700) -> None:
    if not os.path.isdir(path):
        make_dirs(os.path.dirname(path), mode)
        with suppress(FileExistsError):
            mkdir(path, mode)


def remove_tree(path: str) -> None:
    """Remove something inside `.shadowfs`, whatever it is and whether or not it exists."""
    pending = [(path, False)]
    while pending:
        path, emptied = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = os.lstat(path).st_mode
            if not stat.S_ISDIR(mode):
                unlink(path)
            elif emptied:
                rmdir(path)
            else:
                if mode & 0o700 != 0o700:
                    chmod(path, 0o700)
                pending.append((path, True))
                pending.extend((f"{path}/{name}", False) for name in _unlink_files(path))


def _unlink_files(directory: str) -> Iterator[str]:
    """Gives the names that are left. Most need no stat, and no lookup of the whole path."""
    with closing(open_directory(directory)) as at:
        for entry in list(os.scandir(directory)):
            try:
                if entry.is_dir(follow_symlinks=False):
                    yield entry.name
                else:
                    unlink(entry.name, at)
            except (FileNotFoundError, IsADirectoryError):  # A program is still at work there.
                yield entry.name


def _uses_syncfs(count: int, anchor: int) -> bool:
    real = sys.platform == "linux" and not simulated()
    return real and count >= _SYNCFS_FROM and native.can_syncfs(anchor)


@contextmanager
def flushing_ahead(count: int, anchor: int | None) -> Iterator[None]:
    """Have the disk work during the block on a large batch that is to be flushed after it.

    It is only a hint. It has a descriptor of its own, so `flush` still gets any write error.
    """

    def write_out() -> None:
        with suppress(OSError), closing(os.open(".", os.O_RDONLY, dir_fd=anchor)) as fd:
            native.syncfs(fd)

    thread = None
    if anchor is not None and _uses_syncfs(count, anchor):
        with suppress(RuntimeError):  # No thread can start while Python exits.
            (thread := threading.Thread(target=write_out, name="shadowfs-flush")).start()
    try:
        yield
    finally:
        if thread is not None and thread.is_alive():
            thread.join()


def flush(paths: Collection[str], anchor: int | None = None, *, started: bool = False) -> None:
    """Make files and directories durable, as one batch.

    `anchor` is a descriptor on their file system. syncfs reports the write errors since that
    descriptor was opened, so it must be older than the writes. `started` says that they were all
    written with `start`.
    """
    real = sys.platform == "linux" and not simulated()
    macos = sys.platform == "darwin" and not simulated()
    if anchor is not None and _uses_syncfs(len(paths), anchor):
        syncfs(anchor)
        return
    if real and len(paths) > 3 and not started:
        for path in paths:
            with suppress(PermissionError), reading(path) as fd:
                native.start_writeback(fd)
    # What cannot be opened goes first, so that the last fsync can empty the drive's cache for all.
    in_order = sorted(paths, key=lambda path: os.access(path, os.R_OK)) if macos else paths
    for number, path in enumerate(in_order, 1):
        try:
            fd = open_to_read(path)
        except PermissionError:
            flush_everything()
            continue
        with closing(fd, descriptors.close):
            if macos and number < len(paths):
                fsync(fd, False)
            else:
                fsync(fd)


def flush_everything() -> None:
    """The only way to flush what its owner may not open."""
    os.sync()
