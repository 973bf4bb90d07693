"""One commit to a repository of the Hugging Face Hub. The client finds the endpoint and token in its usual places."""

import re
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from ocr_ckpt.publishing.leftovers import leftovers
from ocr_ckpt.record import CheckpointRecord
from ocr_schema import ConfigError, StoreError

_NO_BRANCH = re.compile(r"refs/.*|[0-9a-f]{40}")


def check_repository(repository: str, branch: str | None) -> None:
    try:
        validate_repo_id(repository)
    except HFValidationError as error:
        raise ConfigError(f"Cannot push to hf://{repository}. {error}") from None
    if branch and _NO_BRANCH.fullmatch(branch):
        raise ConfigError(f"Cannot push to {branch} of hf://{repository}. After the @, give a branch's name.")
    if not get_token():
        raise ConfigError(f"Pushing to hf://{repository} needs a token. Set HF_TOKEN, or run `hf auth login`.")


def upload_to_hub(
    folder: Path,
    record: CheckpointRecord,
    written: Mapping[str, bytes],
    repository: str,
    branch: str | None,
    *,
    private: bool,
) -> str:
    contents: dict[str, Path | bytes] = {file.path: folder / file.path for file in record.files} | dict(written)
    hub = HfApi()
    try:
        hub.create_repo(repository, private=private, exist_ok=True)
        if branch and branch != "main":
            hub.create_branch(repository, branch=branch, exist_ok=True)
        stale = sorted(leftovers(hub.list_repo_files(repository, revision=branch), contents))
        added = [CommitOperationAdd(name, content) for name, content in contents.items()]
        commit = hub.create_commit(
            repository,
            [*added, *map(CommitOperationDelete, stale)],
            commit_message=f"Add {record.reference} ({record.fingerprint})",
            revision=branch,
        )
        arrived = hub.list_repo_files(repository, revision=branch)
    except Exception as error:  # noqa: BLE001 (the client lets through its HTTP library's, which differs by version)
        raise StoreError(
            f"The Hub did not take {repository}: {' '.join(str(error).split())}\n"
            "Check HF_ENDPOINT and that your token may write there, then push again."
        ) from None
    # The client leaves out, with no warning, what the repository's .gitignore matches.
    if ignored := sorted(contents.keys() - arrived):
        raise StoreError(
            f"The Hub left {', '.join(ignored)} out of {repository}, so the model there is not whole. "
            "Correct the repository's .gitignore, then push again."
        )
    return commit.commit_url
