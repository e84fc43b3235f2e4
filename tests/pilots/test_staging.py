"""Files on their way between the client's folder and a sandbox."""

from pathlib import Path

import pytest

from tests.pilots.commands import held, release, running, shell
from workerwatch.pilots.staging import plan, stage


@pytest.mark.parametrize(
    ("directive", "source", "target", "action"),
    [
        ("data/a.csv", "/client/data/a.csv", "/box/a.csv", "copy"),
        (Path("/else/a b>c"), "/else/a b>c", "/box/a b>c", "copy"),
        ("a > in/b", "/client/a", "/box/in/b", "copy"),
        ("a>>b", "/client/a", "/box/b", "copy"),
        ("b < a", "/client/a", "/box/b", "copy"),
        ("a > in/", "/client/a", "/box/in/a", "copy"),
        ("data/ > .", "/client/data", "/box/data", "copy"),
        ("pilot:///a > client:///b", "/box/a", "/client/b", "copy"),
        ("file:///else/a > pilot:///", "/else/a", "/box/a", "copy"),
        ({"source": "a", "action": "Link"}, "/client/a", "/box/a", "link"),
        ({"Source": "a<1>", "target": Path("b"), "action": "MOVE"}, "/client/a<1>", "/box/b", "move"),
        ({"source": "a", "action": "Transfer"}, "/client/a", "/box/a", "copy"),
    ],
)
def test_a_directive_means(directive, source, target, action):
    (transfer,) = plan(directive, "in", Path("/client"), Path("/box"))
    assert transfer[:3] == (Path(source), Path(target), action)


@pytest.fixture
def carry(client_folder, tmp_path):
    (client_folder / "tree/deep").mkdir(parents=True)
    (client_folder / "tree/deep/leaf").write_text("leaf")
    (client_folder / "a").write_text("a")
    return lambda directives, direction="in": stage(plan(directives, direction, client_folder, tmp_path / "box"))


@pytest.mark.parametrize("action", ["copy", "link", "move"])
def test_files_and_folders_are_carried(carry, client_folder, action):
    file, folder = carry([{"source": name, "target": "new/", "action": action} for name in ("a", "tree")])
    assert (file.read_text(), (folder / "deep/leaf").read_text()) == ("a", "leaf")
    assert file.is_symlink() == folder.is_symlink() == (action == "link")
    assert (client_folder / "a").exists() == (client_folder / "tree").exists() == (action != "move")


def test_staging_never_harms_an_original(carry, client_folder):
    carry([{"source": name, "action": "link"} for name in ("a", "tree")])
    carry([{"source": name, "action": action} for name in ("a", "tree") for action in ("copy", "link", "move")], "out")
    (client_folder / "b").write_text("b")
    (client_folder / "other/deep").mkdir(parents=True)
    (client_folder / "other/deep/leaf").write_text("other")
    file, folder = carry(["b > a", "other > tree"])
    assert (file.read_text(), (folder / "deep/leaf").read_text()) == ("b", "other")
    assert [(client_folder / name).read_text() for name in ("a", "tree/deep/leaf")] == ["a", "leaf"]
    with pytest.raises(OSError, match="into itself"):
        carry("tree > client:///tree/again")


def test_a_missing_source_is_named_and_nothing_is_done(carry, client_folder):
    with pytest.raises(FileNotFoundError, match="client/absent"):
        carry([{"source": "a", "action": "move"}, "absent"])
    assert (client_folder / "a").exists()


def test_a_pilot_is_staged_at_its_start_on_request_and_at_its_end(manager, client_folder, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (client_folder / name).write_text(f"{name}\n")
    staging = {"input_staging": ["first > in/1"], "output_staging": ["sum > results/sum", "pilot.out"]}
    pilot = running(manager, held("cat in/* > sum", before="cp in/1 early", **staging))
    monkeypatch.chdir(tmp_path)  # the client's folder stays the one of the submission
    assert pilot.stage_in("second > in/2") == [pilot.sandbox / "in/2"]
    assert pilot.stage_out("early")[0].read_text() == "first\n"
    with pytest.raises(FileNotFoundError, match="sandbox/sum"):
        pilot.stage_out()
    there = []
    manager.register_callback(
        lambda _, state: state == "DONE" and there.append((client_folder / "results/sum").exists())
    )
    release(pilot)
    assert manager.wait_pilots(pilot.uid) == "DONE"
    assert there == [True] and (client_folder / "results/sum").read_text() == "first\nsecond\n"


def test_missing_output_raises_once_for_a_pilot_that_should_have_made_it(manager, client_folder):
    done, failed = manager.submit_pilots(
        [shell(f"touch made{code}; exit {code}", output_staging=["absent", f"made{code}"]) for code in (0, 1)]
    )
    assert manager.wait_pilots(failed.uid) == "FAILED"
    with pytest.raises(FileNotFoundError, match="sandbox/absent"):
        manager.wait_pilots(done.uid)
    assert manager.wait_pilots(done.uid) == "DONE"
    assert sorted(path.name for path in client_folder.iterdir()) == ["made0", "made1"]
