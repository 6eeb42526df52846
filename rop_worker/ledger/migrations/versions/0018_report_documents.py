"""Each stored report document of format 1, whose flags are bare sentences, becomes one of format 2.

A flag keeps its sentence, and gains a kind. Nothing else in the document changes.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

_DOCUMENTS_AT_ONCE = 200
# Only these kinds decide whether such a report is revised, so any other sentence becomes "other".
_KINDS_BY_WORDS = {
    "The retinal vessels here match those in another infant's exam": "same-vessels",
    "were also sent as another infant's (exam": "shared-photographs",
    "has this birth date and a like name or ID": "likeness",
    "This study also holds images of another patient": "shared-study",
}
_revisions = sa.table("revisions", sa.column("id"), sa.column("document", sa.JSON))


def upgrade() -> None:
    connection = op.get_bind()
    rewrite = _revisions.update().where(_revisions.c.id == sa.bindparam("revision_id"))
    revision_ids = connection.scalars(sa.select(_revisions.c.id)).all()
    for start in range(0, len(revision_ids), _DOCUMENTS_AT_ONCE):
        some = revision_ids[start : start + _DOCUMENTS_AT_ONCE]
        changes = []
        for row in connection.execute(_revisions.select().where(_revisions.c.id.in_(some))):
            if _can_be_converted(row.document):
                changes.append({"revision_id": row.id, "document": _as_format_2(row.document)})
        if changes:
            connection.execute(rewrite, changes)


def _can_be_converted(document: object) -> bool:
    """Whether a document is of format 1 and has its flags. A damaged one stays as it is, and stops no upgrade."""
    if not isinstance(document, dict) or document.get("format") != 1:
        return False
    flags = document.get("flags")
    return isinstance(flags, list) and all(isinstance(text, str) for text in flags)


def _as_format_2(document: dict[str, Any]) -> dict[str, Any]:
    flags = [{"kind": _kind_of(text), "text": text} for text in document["flags"]]
    return document | {"format": 2, "flags": flags}


def _kind_of(text: str) -> str:
    for words, kind in _KINDS_BY_WORDS.items():
        if words in text:
            return kind
    return "other"
