"""Check values against a JSON Schema in bounded time, whoever wrote the schema.

A few hundred bytes of schema can take years to apply: a pattern may backtrack, and `$ref`s may
double the work at each level. So each `$ref` is followed once for a value, and what shows in the
schema alone is refused at once. The rest meets a time limit, and a value that could not be checked
in time does not fit.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from votive.errors import ConfigError

MAX_SCHEMA_CHARACTERS = 1_000_000
MAX_PATTERN_CHARACTERS = 1_000
MAX_PATTERN_SIZE = 10_000
"""With the least repeats of each `{n}` or `{n,m}` written out."""

# CPU time of the checking thread, so that a busy machine changes no verdict.
_SECONDS, _SECONDS_A_CHARACTER, _PATTERN_SECONDS = 1.0, 1e-5, 0.25
_deadline: ContextVar[float] = ContextVar("deadline")
_followed: ContextVar[dict[Hashable, tuple[bool, object, object]]] = ContextVar("followed")

# Past `(?`, only what JSON Schema's patterns have: no comment, recursion or verbose mode.
_PATTERN_TOKEN = r"""(?sx) \\. | \[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^]])*+\]?
    | \{(?P<least>\d+)(?:,\d*)?\} | (?P<unknown>\(\?(?![:=!<>]|P[<=]|[aimsu-]+[:)])) | ."""


class SchemaValidator:
    """Raises ConfigError for a schema past the limits. It fetches no `$ref` from elsewhere."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        try:
            text = json.dumps(schema, default=dict, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"A JSON Schema must be plain JSON: {error}") from None
        if len(text) > MAX_SCHEMA_CHARACTERS:
            raise ConfigError(
                f"The JSON Schema is over the limit of {MAX_SCHEMA_CHARACTERS:,} characters."
            )
        schema = json.loads(text)
        self.schema: dict[str, Any] = schema
        """A copy, in plain JSON values."""
        named = isinstance(schema.get("$schema"), str)
        draft = validators.validator_for(schema if named else {}, default=Draft202012Validator)
        self._kind = _bounded(draft, has_key_patterns='"patternProperties"' in text)
        self._validator = self._kind(schema, registry=Registry())
        self._seconds = _SECONDS

    def __reduce__(self) -> tuple[Any, ...]:
        return SchemaValidator, (self.schema,)  # jsonschema's classes cannot be pickled

    def check_schema(self) -> None:
        """Raise ConfigError if the schema is malformed, or if a `$ref` leads out of it."""
        from jsonschema import FormatChecker

        def is_pattern(value: object) -> bool:
            return not isinstance(value, str) or bool(_compiled(value))

        formats = FormatChecker(())
        formats.checks("regex")(is_pattern)
        metaschema = self._kind(self._kind.META_SCHEMA, format_checker=formats)
        try:
            error = _first_error(metaschema, self.schema, _SECONDS)
        except (TimeoutError, RecursionError):
            raise ConfigError("The JSON Schema is too complex to check. Make it smaller.") from None
        if error:
            raise ConfigError(
                f"The JSON Schema is invalid at {error.json_path:.200}: {error.message:.200}"
            )
        for node in _objects(self.schema):
            if isinstance(ref := node.get("$ref"), str) and referenced(self.schema, ref) is None:
                raise ConfigError(
                    f"The $ref {ref!r:.80} points to nothing in the JSON Schema. Other documents "
                    "are not fetched, so put the definition under $defs."
                )

    def is_valid(self, value: object) -> bool:
        """Check that `value` fits. A malformed schema may raise any exception."""
        try:
            return _first_error(self._validator, value, self._seconds) is None
        except TimeoutError:
            # Otherwise every sample of the vote could take as long.
            self._seconds = _SECONDS / 10
            return False


def referenced(root: Mapping[str, Any], reference: object) -> object:
    """Return what a `$ref` such as `#/$defs/Item` points to within `root`, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    node: object = root
    for step in reference.split("/")[1:]:
        if isinstance(node, list):
            is_index = re.fullmatch(r"\d{1,9}", step) and int(step) < len(node)
            node = node[int(step)] if is_index else None
        else:
            name = step.replace("~1", "/").replace("~0", "~")
            node = node.get(name) if isinstance(node, Mapping) else None
    return node


def _objects(schema: object) -> Iterator[dict[str, Any]]:
    nodes = [schema]
    for node in nodes:  # the list grows
        if isinstance(node, dict):
            yield node
            nodes += node.values()
        elif isinstance(node, list):
            nodes += node


def _first_error(validator: Any, value: object, seconds: float) -> Any:
    _deadline.set(time.thread_time() + seconds + _SECONDS_A_CHARACTER * len(repr(value)))
    token = _followed.set({})
    try:
        return next(validator.iter_errors(value), None)
    finally:
        _followed.reset(token)


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError


def _check_stack(frames: int = 50) -> None:
    """Raise RecursionError early. Within jsonschema's Rust code, it would become a panic."""
    if frames:
        _check_stack(frames - 1)


@cache
def _bounded(draft: Any, *, has_key_patterns: bool) -> Any:
    """Make a validator class for `draft` that watches the time, and has no unbounded step."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, wanted: str, value: object, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def by_pattern(validator: Any, patterns: Any, value: object, schema: Any) -> Iterator[Any]:
        for name, item in value.items() if isinstance(value, dict) else ():
            for wanted, subschema in patterns.items():
                if _matches(wanted, name):
                    yield from validator.descend(item, subschema, path=name)

    def additional(validator: Any, subschema: Any, value: object, schema: Any) -> Iterator[Any]:
        known, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
        for name, item in value.items() if isinstance(value, dict) else ():
            if name not in known and not any(_matches(wanted, name) for wanted in patterns):
                yield from validator.descend(item, subschema, path=name)

    def unique(validator: Any, wanted: bool, value: object, schema: Any) -> Iterator[Any]:
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError(f"{value!r} has non-unique elements")

    def reference(validator: Any, target: str, value: object, schema: Any) -> Iterator[Any]:
        followed, key = _followed.get(), (id(schema), id(value))
        if key not in followed:
            error = next(draft.VALIDATORS["$ref"](validator, target, value, schema), None)
            # The entry holds both objects, so that neither id is used again.
            followed[key] = error is None, schema, value
            yield from [error] if error else ()
        elif not followed[key][0]:
            yield ValidationError(f"It does not fit {target}")

    keywords: dict[str, Any] = {
        "$ref": reference,
        "pattern": pattern,
        "patternProperties": by_pattern,
        "additionalProperties": additional,
        "uniqueItems": unique,
    }
    if has_key_patterns:  # jsonschema would run those patterns itself, with no limit
        keywords["unevaluatedProperties"] = lambda *arguments: ()
    kind: Any = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    evolve = kind.evolve

    def enter_subschema(validator: Any, **changes: Any) -> Any:
        _check_time()
        _check_stack()
        # `$schema` would hand the subschema to jsonschema's own class for that draft.
        if isinstance(schema := changes.get("schema"), Mapping) and "$schema" in schema:
            changes["schema"] = {name: part for name, part in schema.items() if name != "$schema"}
        return evolve(validator, **changes)

    kind.evolve = enter_subschema
    return kind


def _hashable(value: object) -> Hashable:
    """Return a key that equal JSON values share: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    compiled = _compiled(pattern)
    seconds = min(_PATTERN_SECONDS, max(_deadline.get() - time.thread_time(), 0))
    # Unlike `re`, `regex` takes a time limit, and lets other threads run meanwhile.
    return bool(compiled.search(text, timeout=seconds, concurrent=True))


@lru_cache(maxsize=32)
def _compiled(pattern: str) -> Any:
    import regex

    _check_time()
    try:
        # The time limit does not cover the search table of a literal, which takes cubic time.
        if len(pattern) > MAX_PATTERN_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_PATTERN_CHARACTERS:,} characters")
        if _written_out_size(pattern) > MAX_PATTERN_SIZE:
            raise ValueError(f"with its repeats written out, it is over {MAX_PATTERN_SIZE:,} long")
        return regex.compile(pattern, regex.VERSION0, cache_pattern=False)
    except (regex.error, ValueError, RecursionError) as error:
        raise ConfigError(f"The pattern {pattern!r:.80} cannot be used: {error}.") from None


def _written_out_size(pattern: str) -> int:
    """Measure what `regex` would build: it makes a copy for each repeat that is required."""
    groups, last = [0], 0
    for token in re.finditer(_PATTERN_TOKEN, pattern):
        if token["unknown"]:
            raise ValueError("JSON Schema has no such kind of group")
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop() + 1
            groups[-1] += last
        elif token["least"] or token[0] == "+":
            groups[-1] += last * max(int(token["least"] or 1), 1)
        else:
            groups[-1] += (last := 1)
    return sum(groups)
