"""Identifies subjects (patients or videos) across data sets, from `cases.json` and the case names."""

import hmac
import re
import secrets
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

from nnunet_ext._utils.storage import replacing
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.dataset import RawDataset
from nnunet_ext.workspace.folders import folder

_KEY_FILE = ".nnunet_ext-subject-key"
_PSEUDONYM_PREFIX = "table-row-"
_DICOM_CASE_NAME = re.compile(r"(?P<patient_id>.+)_[0-9a-f]{8}(?:_\w+)?")
_SUBJECT_PATTERNS = (
    re.compile(
        r"(?<![^\W_])(?:patient|pat|pt|subject|subj|sub|participant|person|donor|animal|mouse|rat)"
        r"(?:[ _-]?id)?[ _#-]?\d+"
    ),
    re.compile(r"^sub-[a-z0-9]+(?=_)"),  # BIDS
    re.compile(r"(?<![^\W_])(?:video|vid|clip|sequence|seq)[ _#-]?\d+"),
)


def parse_subject_id(case_name: str) -> str | None:
    """Return the part of a name that is a subject keyword with a number, such as `patient007`, in lowercase."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", case_name).casefold()
    for pattern in _SUBJECT_PATTERNS:
        if match := pattern.search(separated):
            return match[0]
    return None


def normalize_subject_id(subject_id: str) -> str:
    """Remove differences in letter case, separators, character width and leading zeros: `P_007` equals `p7`."""
    text = unicodedata.normalize("NFKC", subject_id).casefold()
    if re.fullmatch(r"\d{1,3}(?:[ ,.']\d{3})+", text):  # thousands separators
        text = re.sub(r"\D", "", text)
    tokens = re.findall(r"\d+|[^\d\s_.,#^/:\u200b\ufeff\u2010-\u2015-]+", text)
    return "-".join(token.lstrip("0") or "0" for token in tokens)


def make_pseudonym(line_number: int) -> str:
    """Return the group that replaces a person's name, whose first row in the case table is `line_number`."""
    return f"{_PSEUDONYM_PREFIX}{line_number}"


def compute_subject_digest(subject_id: str, key: bytes) -> str:
    """Return an HMAC of `subject_id`. Unlike a plain hash, it can't be reversed by trying a list of names."""
    return hmac.new(key, normalize_subject_id(subject_id).encode(), "sha256").hexdigest()[:32]


def ensure_subject_key() -> bytes:
    """Return the key of `compute_subject_digest`, which all data sets in `nnUNet_raw` share. Create it if absent."""
    if not _read_subject_key():
        with replacing(folder("nnUNet_raw") / _KEY_FILE) as partial:
            partial.write_text(secrets.token_hex(), encoding="ascii")
    return _read_subject_key()


def _read_subject_key() -> bytes:
    path = folder("nnUNet_raw") / _KEY_FILE
    return path.read_bytes() if path.is_file() else b""


def find_shared_subjects(
    training_data: RawDataset, training_cases: Collection[str], test_data: RawDataset, test_cases: Collection[str]
) -> dict[str, str]:
    """Map each of `test_cases` that has a subject id in common with one of `training_cases` to that training case.

    A case without a recorded subject may be named after one, so its name is compared with the other data set's subject
    ids. Two such names aren't compared with each other: `case_01` occurs in unrelated data sets.
    """
    key = _read_subject_key()
    training_case_by_id: dict[str, str] = {}
    training_case_by_name: dict[str, str] = {}
    for case, digests in _collect_subject_digests(training_data, training_cases, key).items():
        training_case_by_id.update(dict.fromkeys(digests, case))
        if not digests:
            training_case_by_name[compute_subject_digest(case, key)] = case
    training_case_by_id_or_name = training_case_by_name | training_case_by_id

    shared = {}
    for case, digests in _collect_subject_digests(test_data, test_cases, key).items():
        if digests:
            matches = [training_case_by_id_or_name.get(digest) for digest in digests]
        else:
            matches = [training_case_by_id.get(compute_subject_digest(case, key))]
        if training_case := next(filter(None, matches), None):
            shared[case] = training_case
    return shared


def _collect_subject_digests(dataset: RawDataset, cases: Collection[str], key: bytes) -> dict[str, list[str]]:
    """Return the digests of every identifier that is known of each case's subject."""
    records = dataset.read_case_records()
    digests = {}
    for case in sorted(cases):
        digests[case] = [compute_subject_digest(subject_id, key) for subject_id in _list_subject_ids(case, records)]
        digests[case] += records.get(case, {}).get("subject_digests", [])
    return digests


def _list_subject_ids(case: str, records: Mapping[str, Mapping[str, Any]]) -> list[str]:
    record = records.get(case, {})
    group = record.get("group")
    is_dicom = "role" in record and "image" not in record  # `convert` stores no path of a DICOM series
    subject_ids = []
    if is_dicom and (match := _DICOM_CASE_NAME.fullmatch(case)):
        subject_ids.append(match["patient_id"])
    if "subject_id" in record:
        subject_ids.append(record["subject_id"])
    elif group and not group.startswith(_PSEUDONYM_PREFIX) and (is_dicom or not _is_default_group(case, records)):
        subject_ids.append(group)
    elif subject_id := parse_subject_id(case):
        subject_ids.append(subject_id)
    return subject_ids


def _is_default_group(case: str, records: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether the group is only the name of the case, of a duplicate of its image, or of its 4D file."""
    group = records[case]["group"]
    return group in records or group == stem(PurePosixPath(records[case].get("image", "")).name)
