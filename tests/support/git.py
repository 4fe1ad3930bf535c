"""Git repositories for tests."""

import os
import subprocess

ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


def git(folder, *arguments):
    done = subprocess.run(
        ["git", *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files=None):
    """Write the files, commit all that the folder holds, and return the commit's id.

    The folder becomes a repository if it is none. A file whose content is None is deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    for name, content in (files or {}).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_text(content)
    git(folder, "add", "--all")
    # With one message, equal files that are committed within a second would be one repository.
    git(folder, "commit", "--quiet", "--allow-empty", "--message", f"Change {folder}")
    return git(folder, "rev-parse", "HEAD")


def clone(origin, folder, *options):
    git(origin, "clone", "--quiet", *options, f"file://{origin}", folder)
    return folder
