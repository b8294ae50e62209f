"""A model of a disk that loses whatever was not flushed.

It looks at the real directory around each system call. A file's bytes and mode are durable as of
its last fsync. A change of names is durable once a directory that it touches was flushed. Any
other change may or may not have reached the disk, each independently of the others. One rename
is taken to be atomic, as on every journalling file system.
"""

import os
import stat


class Disk:
    def __init__(self, root):
        self.root = str(root)
        self._pins = {}  # An open descriptor stops an inode's number from being used again.
        self.now = {}  # Inode to mode and content.
        self._top = os.stat(root).st_ino
        self._names = self._start = self._scan()
        self._flushed = dict(self.now)
        self._changes = []  # Each is a dict of (directory, name) to inode or None, and its flag.

    def close(self):
        for fd in self._pins.values():
            os.close(fd)

    def _scan(self):
        names = {}
        for directory, directories, files in os.walk(self.root):
            parent = os.lstat(directory).st_ino
            for name in [".", *directories, *files]:
                info = os.lstat(path := os.path.join(directory, name))
                content = None
                if stat.S_ISLNK(info.st_mode):
                    content = os.readlink(path)
                elif stat.S_ISREG(info.st_mode):
                    with open(path, "rb") as file:
                        content = file.read()
                if info.st_ino not in self._pins:
                    self._pins[info.st_ino] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                self.now[info.st_ino] = info.st_mode, content
                if name != ".":
                    names[parent, name] = info.st_ino
        return names

    def look(self):
        names = self._scan()
        keys = {*names, *self._names}
        change = {key: names.get(key) for key in keys if names.get(key) != self._names.get(key)}
        if None not in change.values():  # No rename. A command makes many names between two looks.
            self._changes += [[{key: inode}, False] for key, inode in change.items()]
        else:
            self._changes.append([change, False])
        self._names = names

    def flushed(self, inode=None):
        """After an fsync of one inode, or a syncfs."""
        self._flushed.update(self.now if inode is None else {inode: self.now[inode]})
        for change in self._changes:
            if inode is None or any(directory == inode for directory, _ in change[0]):
                change[1] = True

    def image(self, target, survives):
        """Write one state that a power cut could leave. `survives(what)` decides each change.

        Gives a value that is equal only for equal images.
        """
        names = dict(self._start)
        for change, durable in self._changes:
            if durable or survives("name"):
                for key, inode in change.items():
                    if inode is not None and stat.S_ISDIR(self.now[inode][0]):
                        names = {k: v for k, v in names.items() if v != inode}
                    names[key] = inode
        return self._write(str(target), self._top, names, {}, survives)

    def _write(self, path, inode, names, written, survives):
        mode, content = self.now[inode]
        if not stat.S_ISLNK(mode) and self._flushed.get(inode) != self.now[inode]:
            old_mode, old = self._flushed.get(inode, (stat.S_IFMT(mode) | 0o700, b""))
            mode = mode if survives("data") else old_mode
            if content is not None and not survives("data"):
                grew = content.startswith(old) and survives("data")
                content = content[: (len(old) + len(content)) // 2] if grew else old
        children = []
        if inode in written:
            os.link(written[inode], path, follow_symlinks=False)
        elif stat.S_ISLNK(mode):
            os.symlink(content, path)
        elif stat.S_ISDIR(mode):
            os.mkdir(path)
            for (directory, name), child in sorted(names.items(), key=lambda item: item[0][1]):
                if directory == inode and child is not None:
                    children.append(self._write(f"{path}/{name}", child, names, written, survives))
        else:
            with open(path, "wb") as file:
                file.write(content)
        if not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode))
        written[inode] = path
        return path, inode, mode, content, tuple(children)
