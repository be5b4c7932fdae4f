"""Find a prompt's passages, and map the sources of claims to Documents and citation blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, Citation, ToolMessage

from langchain_votive.questions import as_question
from votive import Claim
from votive.chat.passages import find_passages

Passages = Sequence[str | Document]
PassagesFrom = str | Callable[[list[BaseMessage]], Passages]


def cited_documents(claim: Claim, documents: Passages) -> list[Document]:
    """Return the documents that support `claim`, out of those that were given as the context."""
    # A Question leaves out blank passages, so `Claim.sources` does not count them.
    counted = [document for document in as_documents(documents) if document.page_content.strip()]
    return [counted[index] for index in claim.sources]


def as_documents(passages: object) -> list[Document]:
    listed = passages if isinstance(passages, list | tuple) else [passages]
    documents = (Document(item) if isinstance(item, str) else item for item in listed)
    return [document for document in documents if isinstance(document, Document)]


def passages_in(messages: list[BaseMessage], where: PassagesFrom) -> Passages:
    """Find the passages in a prompt. A tool's Documents, in its artifact, stand for its text."""
    if callable(where):
        return where(messages)
    if where != "tools":
        return find_passages(as_question(messages, {}), where)
    found: list[str | Document] = []
    for message in messages:
        if isinstance(message, ToolMessage) and message.status != "error":
            found += _artifact_documents(message.artifact) or [str(message.text)]
    return found


def citations(claims: Iterable[Claim], documents: Passages) -> list[Citation]:
    """Build one citation for each source of each claim that is shown and borne out."""
    found = []
    for claim in claims:
        if claim.end == claim.start or claim.verdict not in ("supported", "miscited"):
            continue
        quotes = dict(enumerate(claim.quotes))
        for place, document in enumerate(cited_documents(claim, documents)):
            citation = Citation(
                type="citation",
                start_index=claim.start,
                end_index=claim.end,
                cited_text=quotes.get(place, document.page_content),
                extras={"passage": claim.sources[place], "document_id": document.id},
            )
            metadata = document.metadata
            source = str(metadata.get("source") or "")
            if title := metadata.get("title") or source:
                citation["title"] = str(title)
            if (url := str(metadata.get("url") or source)).startswith(("http://", "https://")):
                citation["url"] = url
            found.append(citation)
    return found


def _artifact_documents(artifact: object) -> list[Document]:
    """A checkpointer may have turned the Documents into dicts."""
    listed = artifact if isinstance(artifact, list | tuple) else [artifact]
    return [
        item if isinstance(item, Document) else Document(**item)
        for item in listed
        if isinstance(item, Document) or (isinstance(item, dict) and "page_content" in item)
    ]
