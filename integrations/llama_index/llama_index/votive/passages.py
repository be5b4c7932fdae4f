"""Read the text and the image of each retrieved node."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node, NodeWithScore, TextNode
from llama_index.votive.messages import load_image

from votive import Caveat, Image, InputError, VotiveError


@dataclass(frozen=True)
class Passage:
    source: NodeWithScore
    image: Image | None = None

    @property
    def text(self) -> str:
        """Return the node's text, preceded by the metadata that it shows to an LLM."""
        return self.source.node.get_content(MetadataMode.LLM).strip()

    @property
    def body(self) -> str:
        return self.source.node.get_content(MetadataMode.NONE)

    def cut(self, length: int) -> Passage:
        """Return a copy with the body's first `length` characters. The original is unchanged."""
        node = self.source.node.model_copy()
        node.set_content(self.body[:length])
        if isinstance(node, TextNode) and node.start_char_idx is not None:
            node.end_char_idx = node.start_char_idx + length
        return Passage(NodeWithScore(node=node, score=self.source.score), self.image)


def read_nodes(
    nodes: Sequence[NodeWithScore], no_images_because: str | None
) -> tuple[list[Passage], list[Caveat]]:
    """Return a Passage for each node with content, and a warning if images were left out."""
    passages = []
    reasons = []
    for source in nodes:
        if not isinstance(source, NodeWithScore):
            raise InputError(f"nodes must be NodeWithScore objects, not {type(source).__name__}.")
        passage = Passage(source)
        if _has_image(source.node):
            try:
                if no_images_because:
                    reasons.append(no_images_because)
                else:
                    passage = Passage(source, _image(source.node))
            except (VotiveError, ValueError) as error:
                reasons.append(str(error))
            # An image's metadata alone, such as its file name, is nothing to answer from.
            if passage.image or passage.body.strip():
                passages.append(passage)
        elif passage.text:
            passages.append(passage)
    if not reasons:
        return passages, []
    message = f"{len(reasons)} of the retrieved images were not shown. {reasons[0]}"
    return passages, [Caveat(code="images_dropped", message=message)]


def _has_image(node: BaseNode) -> bool:
    if isinstance(node, ImageNode):
        return bool(node.image or node.image_path or node.image_url)
    resource = node.image_resource if isinstance(node, Node) else None
    return resource is not None and bool(resource.data or resource.path or resource.url)


def _image(node: BaseNode) -> Image:
    if isinstance(node, ImageNode):
        return load_image(base64.b64decode(node.image or ""), node.image_path, node.image_url)
    assert isinstance(node, Node) and node.image_resource is not None
    resource = node.image_resource
    return load_image(base64.b64decode(resource.data or b""), resource.path, resource.url)
