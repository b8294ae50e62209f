"""What a view holds, and when its copy is used again."""

import os

import pytest

import shadowfs
from shadowfs.testing import views
from tests.support import populate, snapshot, unprivileged


@pytest.fixture
def made():
    return []


@pytest.fixture
def copies(tmp_path_factory, made, monkeypatch):
    monkeypatch.setattr(views, "_TICK_NS", 0)

    def new_directory():
        made.append(tmp_path_factory.mktemp("copy"))
        return str(made[-1])

    return views.Copies(new_directory)


def test_one_copy_serves_until_it_is_committed_to_or_the_tree_changes(copies, made, root):
    populate(root, {"a": "1"})
    for _ in range(3):
        with copies.view(root) as view:
            view.write_text("a", view.read_text("a") + "!")
            view.path("a").write_text("by path")
    with copies.view(root) as view:
        assert (view.read_text("a"), len(made)) == ("1", 1)
        view.delete("a")
        view.commit()
    with copies.view(root) as view:
        assert (view.read_text("a"), len(made)) == ("1", 2)
    populate(root, {"a": "22"})
    with copies.view(root) as view:
        assert (view.read_text("a"), len(made)) == ("22", 3)
    copies.close()
    assert [path for path in made if path.exists()] == []


@pytest.mark.parametrize("name", ["d/a", "d/new"])
def test_a_write_around_the_transaction_does_not_reach_the_next_view(copies, made, root, name):
    populate(root, {"d/a": "1"})
    os.utime(root / "d/a", (0, 0))  # As old as a tree must be for its copy to be trusted.
    with copies.view(root):
        (made[0] / root.name / name).write_text("2")
    with copies.view(root) as view:
        assert (view.listdir("d"), view.read_text("d/a")) == (["a"], "1")


def test_the_copy_of_a_tree_written_a_moment_ago_is_not_trusted(copies, made, root, monkeypatch):
    monkeypatch.setattr(views, "_TICK_NS", 10**12)
    populate(root, {"a": "1"})
    for _ in range(2):
        with copies.view(root):
            pass
    assert len(made) == 2


def test_two_views_in_one_test_do_not_see_each_other(shadowfs_view, root):
    first, second = shadowfs_view(root), shadowfs_view(root)
    first.write_text("a", "1")
    first.commit()
    assert second.listdir() == []


@pytest.mark.parametrize("backend", ["auto", "copy"])
def test_no_link_leads_a_write_back_to_the_fixtures(shadowfs_view, root, backend):
    populate(root, {"tree/a": "a", "shared": "s"})
    links = {"near": "a", "absolute": root / "tree/a", "around": "../tree/a", "out": "../shared"}
    for name, target in links.items():
        os.symlink(target, root / "tree" / name)
    before, view = snapshot(root), shadowfs_view(root / "tree")
    script = f"for name in {' '.join(links)}; do printf + >> $name; done"
    view.run(["sh", "-c", script], check=True, backend=backend)
    assert (view.read_text("a"), view.read_text("out")) == ("a+++", "s+")
    assert snapshot(root) == before


def test_a_tree_that_is_a_workspace_lends_only_its_files(shadowfs_view, ws, root):
    with ws.begin() as txn:
        txn.write_text("a", "1")
        txn.memory["key"] = 1
    os.mkfifo(root / "pipe")
    view = shadowfs_view(root)
    assert (view.listdir(), dict(view.memory)) == (["a"], {})


def test_what_cannot_be_made_private_is_refused(shadowfs_view, root):
    with pytest.raises(shadowfs.PathError, match="missing is not a directory"):
        shadowfs_view(root / "missing")
    os.symlink("..", root / "up")
    with pytest.raises(shadowfs.PathError, match="up leads out of the fixture tree"):
        shadowfs_view(root)


def test_a_read_only_tree_gives_a_writable_view(public_root):
    populate(public_root, {"tree/d/a": "1", "copy": None})
    for name, mode in {"tree/d/a": 0o555, "tree/d": 0o555, "tree": 0o555}.items():
        os.chmod(public_root / name, mode)

    def work():
        with views.Copies(lambda: f"{public_root}/copy").view(public_root / "tree") as view:
            view.write_text("d/a", "2")
            view.write_text("d/b", "3")
            return view.path("d/a").stat().st_mode & 0o777, view.listdir("d")

    assert unprivileged(public_root, work) == (0o755, ["a", "b"])
