"""A fingerprint of the files in a repository that Terraform itself does not read.

A data source such as `external` runs a program, which can read any of them. A preview does not run
it, so it trusts the recorded answer only while this fingerprint stays the same. It is kept with the
stack, so that a shallow clone is enough to compare it.
"""

import hashlib
import posixpath
import re

from shadowplan.config.repository import Repository

_TERRAFORMS_OWN = re.compile(
    r".*\.(tf|tofu|tfvars)(\.(json|ya?ml))?|\.terraform\.lock\.hcl|\.terraformignore"
)
_MARKDOWN = (".md", ".markdown")


def is_other_file(path: str) -> bool:
    """Return whether a file is neither one of Terraform's own nor Markdown."""
    name = posixpath.basename(path)
    return not (_TERRAFORMS_OWN.fullmatch(name) or name.lower().endswith(_MARKDOWN))


def other_files_digest(repository: Repository) -> str:
    """Return a digest of the names and contents of all such files that git tracks."""
    digest = hashlib.sha256()
    for path, content_id in sorted(repository.content_ids().items()):
        if is_other_file(path):
            digest.update(f"{path}\0{content_id}\0".encode(errors="surrogateescape"))
    return digest.hexdigest()[:32]
