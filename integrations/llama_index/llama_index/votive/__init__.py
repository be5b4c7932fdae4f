"""The code that votive's LlamaIndex components share. Nothing here is public."""

from votive.support.checks import require_extra

require_extra("llama-index", "votive's LlamaIndex integration", "llama_index.core")
