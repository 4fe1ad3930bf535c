import pytest

from shadowplan.config.repository import find_repository
from tests.support.git import clone, commit, git


@pytest.fixture
def origin(tmp_path):
    commit(tmp_path / "origin", {"app/main.tf": "# one", "app/terraform.tfvars": "size = 1\n"})
    return tmp_path / "origin"


def test_a_folder_outside_git_has_no_repository(tmp_path):
    assert find_repository(tmp_path) is None


def test_a_repository_that_git_cannot_read_counts_as_outside_git(tmp_path, caplog):
    (tmp_path / ".git").mkdir()
    assert find_repository(tmp_path) is None
    assert "git status" in caplog.text


def test_a_repository_without_a_commit_is_not_clean(tmp_path):
    git(tmp_path, "init", "--quiet")
    repository = find_repository(tmp_path)
    assert (repository.top, repository.commit, repository.is_clean) == (tmp_path, "", False)
    assert repository.identity.is_same(find_repository(tmp_path).identity)


def test_full_and_shallow_clones_are_the_same_repository(origin, tmp_path):
    commit(origin, {"README.md": "two"})
    full = clone(origin, tmp_path / "full")
    shallow = clone(origin, tmp_path / "shallow", "--depth=1")
    commit(tmp_path / "other", {"main.tf": "# other"})
    identities = [find_repository(folder / "app").identity for folder in (origin, full, shallow)]
    other = find_repository(tmp_path / "other").identity
    assert all(first.is_same(second) for first in identities for second in identities)
    assert not any(identity.is_same(other) for identity in identities)


@pytest.mark.parametrize(
    "url",
    [
        "https://ci:hunter2@git.example.invalid/Acme/infra.git",
        "git@git.example.invalid:acme/infra.git",
        "ssh://git@git.example.invalid:2222/acme/infra/",
    ],
)
def test_a_remote_has_one_name_without_credentials(origin, url):
    git(origin, "remote", "add", "origin", url)
    assert find_repository(origin).identity.remotes == ("git.example.invalid/acme/infra",)


def test_only_a_committed_and_unchanged_file_matches_the_commit(origin):
    (origin / "app/linked.tfvars").symlink_to("terraform.tfvars")
    first = commit(origin)
    (origin / "app/own.tfvars").symlink_to("terraform.tfvars")
    names = ["app/terraform.tfvars", "app/linked.tfvars", "app/own.tfvars", "app/none.tfvars"]
    repository = find_repository(origin / "app")
    assert [repository.matches_commit(name) for name in names] == [True, True, False, False]
    assert [repository.is_tracked(name) for name in names] == [True, True, False, False]
    assert repository.is_clean

    (origin / "app/terraform.tfvars").write_text("size = 2\n")
    repository = find_repository(origin)
    assert not repository.is_clean
    assert repository.changed_since(first) == {"app/terraform.tfvars"}
    git(origin, "update-index", "--assume-unchanged", "app/terraform.tfvars")
    assert not any(repository.matches_commit(name) for name in names)
    contents = [repository.content_at(first, name) for name in names]
    assert contents == [b"size = 1\n", b"size = 1\n", None, None]
    assert repository.has_commit(first)
    assert not repository.has_commit("0" * 40)
