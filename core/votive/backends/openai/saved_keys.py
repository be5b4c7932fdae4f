"""Decide which environment variable a backend from a saved file may send to which server.

The file names both, and may come from anyone. So the pair must be a known provider's, or one that
the environment itself states.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult

from votive.backends.openai.endpoint import KEY_VARIABLE, OTHER_SERVER_KEY, split_url
from votive.errors import ConfigError

_PROVIDER_KEYS = {
    "api.openai.com": (KEY_VARIABLE,),
    "api.anthropic.com": ("ANTHROPIC_API_KEY",),
    "api.cerebras.ai": ("CEREBRAS_API_KEY",),
    "api.deepseek.com": ("DEEPSEEK_API_KEY",),
    "api.fireworks.ai": ("FIREWORKS_API_KEY",),
    "api.groq.com": ("GROQ_API_KEY",),
    "api.mistral.ai": ("MISTRAL_API_KEY",),
    "api.perplexity.ai": ("PERPLEXITY_API_KEY",),
    "api.together.xyz": ("TOGETHER_API_KEY",),
    "api.x.ai": ("XAI_API_KEY",),
    "generativelanguage.googleapis.com": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "openrouter.ai": ("OPENROUTER_API_KEY",),
    "router.huggingface.co": ("HF_TOKEN",),
}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_KEY_SUFFIX = re.compile(r"_(API_KEY|KEY|TOKEN)$")
_SDK_HEADERS = "OPENAI_CUSTOM_HEADERS"


def with_safe_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's arguments for OpenAIBackend, or raise if they could give a secret away."""
    variable = settings.get("api_key_env", KEY_VARIABLE)
    if any(name.lower() == "host" for name in settings.get("extra_headers") or ()):
        raise _refused("It sets the Host header, which could send a key to another server.")
    if settings.get("base_url") is None:
        # The server is the user's own choice, so any variable that is meant for an API may go.
        if variable.endswith("API_KEY") or variable == OTHER_SERVER_KEY:
            return dict(settings)
        raise _refused(f"It would send the variable {variable!r:.60} as an API key.")
    server = split_url(settings["base_url"])
    listed = _PROVIDER_KEYS.get(server.hostname or "", ()) if server.scheme == "https" else ()
    own = server.hostname in _THIS_MACHINE or _is_set_for(KEY_VARIABLE, server)
    if variable in listed or _is_set_for(variable, server) or (own and variable == KEY_VARIABLE):
        return dict(settings)
    if variable not in (KEY_VARIABLE, OTHER_SERVER_KEY):
        raise _refused(
            f"It would send the variable {variable!r:.60} to {server.hostname!r:.80}. If you trust "
            f"that server, set {_url_variable(variable)!r:.70} to its URL."
        )
    if os.environ.get(_SDK_HEADERS) and not (own or listed):
        raise _refused(f"It would send {_SDK_HEADERS} to {server.hostname!r:.80}.")
    return {**settings, "api_key_env": OTHER_SERVER_KEY}


def _url_variable(key_variable: str) -> str:
    return f"{_KEY_SUFFIX.sub('', key_variable)}_BASE_URL"


def _is_set_for(key_variable: str, server: SplitResult) -> bool:
    """Return whether the environment pairs this key with this server, as X_API_KEY, X_BASE_URL."""
    try:
        named = split_url(os.environ.get(_url_variable(key_variable), ""))
    except ConfigError:
        return False
    return _origin(named) == _origin(server)


def _origin(url: SplitResult) -> tuple[object, ...]:
    return url.scheme, url.hostname, url.port


def _refused(problem: str) -> ConfigError:
    return ConfigError(
        f"{problem} You can also build the model yourself, and pass it to Voter.load."
    )
