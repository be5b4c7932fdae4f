"""The code that votive's LlamaIndex components share. Nothing here is public."""

from importlib.util import find_spec

from votive import VotiveError

if find_spec("llama_index.core") is None:

    class _MissingExtra(VotiveError, ImportError):
        """Also an ImportError, which is what code around an optional import catches."""

    raise _MissingExtra(
        "votive's LlamaIndex components need the package llama-index-core, which is not "
        'installed. Install the extra: pip install "votive[llama-index]"'
    )
