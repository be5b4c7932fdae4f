"""Copy a chat model of any class: with a request's settings, without retries, or for a pickle.

No one route works everywhere: ChatOllama rejects a `temperature` argument, a Hugging Face pipeline
ignores the field, and some clients drop the value for some models. So a setting goes on a copy of
the model and into every place that would overrule it, and then the client's own request builder is
asked whether it would be sent.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from votive import ConfigError
from votive.backends.parameters import TOKEN_LIMITS, claude_format, gemini_format, ollama_format
from votive.backends.provider import public_settings
from votive.backends.replies import nested

_SPELLINGS = {
    "temperature": ("temperature",),
    "seed": ("seed", "random_seed"),
    "n": ("n",),
    "max_tokens": (
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "max_new_tokens",
        "num_predict",
    ),
}
# Dicts of raw parameters, which clients lay over their own fields.
_OVERLAYS = ("model_kwargs", "extra_body", "options", "generation_config", "pipeline_kwargs")
# The methods with which the OpenAI, Anthropic, Ollama and Google clients build a request.
_REQUEST_BUILDERS = ("_get_request_payload", "_chat_params", "_prepare_request")
_FORMAT_NAMES = ("response_format", "format", "response_mime_type")
_MOST_COPIES = 32
# Unlike 0 and 1, which some clients let through for models that take no other value.
_TRIALS = {"temperature": 0.55, "seed": 4321, "max_tokens": 4321}
# Listed, so that a field which a later client adds does not make a recording look changed.
_SHAPES_A_SAMPLE = re.compile(
    r"(top|min)_[kp]|\w+_penalty|logit_bias|stop(_sequences)?|format|verbosity"
    r"|reasoning(_effort)?|thinking(_budget|_level)?"
)


@dataclass(frozen=True)
class BoundModel:
    """A chat model with the arguments and config that were bound to it."""

    model: BaseChatModel
    arguments: Mapping[str, Any] = field(default_factory=dict)
    configs: tuple[RunnableConfig, ...] = ()
    configurable: bool = False
    """The model depends on the config of the current run."""
    ignored: frozenset[str] = frozenset()
    """The parameters that the client would not send. This and the next are set by `probed`."""
    token_limits: tuple[str, ...] = ()
    """The names that the token limit can be sent under, the client's own first."""
    copies: dict[tuple[int, str], tuple[BaseChatModel, BaseChatModel]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """The latest tuned copies, each beside its original, whose id is in the key."""

    @classmethod
    def of(cls, runnable: Any) -> BoundModel:
        """Look through `bind`, `with_config`, `with_retry` and `configurable_fields`."""
        if isinstance(runnable, BaseChatModel):
            return cls(runnable)
        if isinstance(runnable, RunnableBindingBase):
            bound = runnable.bound
            if isinstance(bound, DynamicRunnable):
                bound = bound.with_config(runnable.config)
            inner = cls.of(bound)
            arguments = {**inner.arguments, **runnable.kwargs}
            return replace(inner, arguments=arguments, configs=(*inner.configs, runnable.config))
        if isinstance(runnable, DynamicRunnable):
            return replace(cls.of(runnable.prepare()[0]), configurable=True)
        if type(runnable).__name__ == "_ConfigurableModel":  # from init_chat_model
            return replace(cls.of(runnable._model()), configurable=True)
        raise ConfigError(
            f"A LangChain chat model is needed here, not a {type(runnable).__name__}. Pass the "
            "model itself, and keep prompts, parsers and fallbacks around the votive component."
        )

    @property
    def config(self) -> RunnableConfig:
        """The current run's config, under those that were bound."""
        return merge_configs({}, *self.configs)

    @property
    def is_pipeline(self) -> bool:
        """Whether this is ChatHuggingFace on a local pipeline."""
        return hasattr(getattr(self.model, "llm", None), "pipeline")

    @property
    def streams(self) -> bool:
        """Whether the user asked for streaming, which some providers insist on."""
        return bool(self.arguments.get("stream") or getattr(self.model, "streaming", False))

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields and bound arguments that shape a sample, less those that a vote sets."""
        listed = (*_OVERLAYS, *_SPELLINGS["max_tokens"])
        given = {
            name: getattr(self.model, name)
            for name in type(self.model).model_fields
            if name in listed or _SHAPES_A_SAMPLE.fullmatch(name)
        }
        replaced = {name for key in ("temperature", "seed", "n") for name in _SPELLINGS[key]}
        return given | {k: v for k, v in self.arguments.items() if k not in replaced}

    @property
    def name(self) -> str:
        fields = ("model_name", "model", "model_id", "deployment_name")
        names = (self.arguments.get("model"), *(getattr(self.model, f, None) for f in fields))
        return next((n for n in names if n and isinstance(n, str)), type(self.model).__name__)

    @property
    def provider(self) -> str:
        return self.model._get_ls_params().get("ls_provider", "")

    def copy(self, **fields: Any) -> BoundModel:
        model = self.model.model_copy(update=fields)
        vars(model).pop("_serialized", None)  # memoised, so traces would show the old settings
        return replace(self, model=model)

    def tuned(self, **settings: float | None) -> BoundModel:
        """Return a copy with the settings in every place that it has for them. None unsets one."""
        values = {name: value for key, value in settings.items() for name in _SPELLINGS[key]}
        declared = type(self.model).model_fields
        wanted: dict[str, Any] = {
            name: value for name, value in values.items() if name in declared and value is not None
        }
        for name in declared.keys() & values.keys() - wanted.keys():
            default = declared[name]
            wanted[name] = None if default.is_required() else default.get_default()
        for name in declared.keys() & _OVERLAYS:
            if isinstance(overlay := getattr(self.model, name), Mapping):
                wanted[name] = _overwritten(overlay, values)
        changes = {name: new for name, new in wanted.items() if new != getattr(self.model, name)}
        arguments = _overwritten(self.arguments, values) | self._call_arguments(settings)
        return replace(self, model=self._with(changes), arguments=arguments)

    @property
    def uses_responses_api(self) -> bool | None:
        """Which of OpenAI's two APIs the model calls; None for a client of another kind."""
        check = getattr(self.model, "_use_responses_api", None)
        return check and bool(check({**getattr(self.model, "model_kwargs", {}), **self.arguments}))

    @property
    def uses_chat_completions(self) -> bool:
        return self.uses_responses_api is False

    @property
    def has_logprobs_field(self) -> bool:
        """Whether this is ChatOllama, which is asked for logprobs through its fields."""
        return {"logprobs", "num_predict"} <= type(self.model).model_fields.keys()

    def on_responses_api(self) -> BoundModel:
        """Return a copy that calls the Responses API, and has no sample stored unless asked to."""
        stored = self.given("store") or getattr(self.model, "use_previous_response_id", False)
        return self.copy(use_responses_api=True, **({} if stored else {"store": False})).probed()

    def with_arguments(self, given: Mapping[str, Any]) -> BoundModel:
        """Add one question's arguments. Its extra headers and fields join the model's own."""
        arguments = {**self.arguments, **given}
        for name in given.keys() & {"extra_body", "extra_headers", "extra_query"}:
            arguments[name] = {**next(iter(self.given(name)), {}), **(given[name] or {})}
        return replace(self, arguments=arguments)

    def with_tools(self, tools: Sequence[Mapping[str, Any]], choice: str | None) -> BoundModel:
        """Bind through the model's own `bind_tools`, as every provider has its own format."""
        choice = {"auto": None, "required": "any"}.get(choice or "", choice)
        options: dict[str, Any] = {"tool_choice": choice} if choice else {}
        tooled = BoundModel.of(self.model.bind_tools([dict(tool) for tool in tools], **options))
        earlier = {name: value for name, value in self.arguments.items() if name != "tool_choice"}
        return replace(self, model=tooled.model, arguments={**earlier, **tooled.arguments})

    def probed(self) -> BoundModel:
        """Find what the client would put in a request. What the server takes is learned later."""
        sent = {name: self._sent_as(name, value) for name, value in _TRIALS.items()}
        sent["max_completion_tokens"] = limit = sent["max_tokens"]
        names = TOKEN_LIMITS[::-1] if limit == TOKEN_LIMITS[1] else TOKEN_LIMITS
        limits = names if self.uses_chat_completions else names[:1]
        return replace(self, ignored=frozenset(n for n in sent if not sent[n]), token_limits=limits)

    def _sent_as(self, setting: str, value: float) -> str | None:
        """Return the name under which a request would carry `value`, if any. Nothing is sent."""
        tuned = self.tuned(**{setting: value})
        declared = type(self.model).model_fields.keys() & _SPELLINGS[setting]
        places = [tuned.arguments, vars(tuned.model) if declared else {}]
        names = (name for name in _REQUEST_BUILDERS if hasattr(tuned.model, name))
        if (builder := next(names, None)) is not None:
            try:
                places = [getattr(tuned.model, builder)([HumanMessage("?")], **tuned.arguments)]
            except Exception as error:
                if setting in str(error):
                    return None
        found = (n for n in _SPELLINGS[setting] for place in places if value in _find(place, n))
        return next(found, None)

    def with_parameters(self, parameters: Mapping[str, Any]) -> BoundModel:
        """Apply a request's parameters, which go by their chat-completions names."""
        settings = {name: parameters.get(name) for name in ("temperature", "seed", "n")}
        body = {k: parameters[k] for k in ("logprobs", "top_logprobs") if k in parameters}
        for name in parameters.keys() & TOKEN_LIMITS:
            settings["max_tokens"] = parameters[name]
            if name != self.token_limits[0] and self.uses_chat_completions:
                settings["max_tokens"] = None
                body[name] = parameters[name]
        tuned = self.tuned(**settings)
        if body and self.has_logprobs_field:
            tuned = replace(tuned, model=tuned._with(body))
        body = body if self.uses_chat_completions else {}
        arguments = dict(tuned.arguments)
        if "prompt_cache_key" in parameters and self.uses_responses_api is None:
            arguments["cache_control"] = {"type": "ephemeral"}
        elif "prompt_cache_key" in parameters and not self.given("prompt_cache_key"):
            body["prompt_cache_key"] = parameters["prompt_cache_key"]
        if "tool_choice" in parameters:  # "auto", which every client sends unless given another
            arguments.pop("tool_choice", None)
        wanted = parameters.get("response_format")
        if wanted and not any(any(self.given(name)) for name in _FORMAT_NAMES):
            if self.uses_chat_completions:
                # As an argument it would make the client raise on a cut-off or filtered reply.
                body["response_format"] = wanted
            else:
                arguments |= self._format_arguments(wanted)
        if body:
            own = arguments.get("extra_body") or getattr(tuned.model, "extra_body", None) or {}
            arguments["extra_body"] = {**own, **body}
        return replace(tuned, arguments=arguments)

    def given(self, name: str) -> list[Any]:
        """List the values that the user has set for a parameter, the bound ones first."""
        return [*_find(self.arguments, name), *_find(vars(self.model), name)]

    def _format_arguments(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """Translate a `response_format` for a client of another API, if it has an equivalent."""
        fields = type(self.model).model_fields
        if self.uses_responses_api:
            return {"response_format": wanted}
        if "format" in fields and "num_predict" in fields:
            return {"format": ollama_format(wanted)}
        if "output_config" in fields and (schema := claude_format(wanted)):
            own = self.arguments.get("output_config") or vars(self.model)["output_config"] or {}
            return {"output_config": {"format": schema, **own}}
        return gemini_format(wanted) if "response_mime_type" in fields else {}

    def _with(self, changes: Mapping[str, Any]) -> BaseChatModel:
        """Requests with equal settings share a copy.

        On a fresh one each, a model that keeps state would load itself again, or repeat itself.
        """
        if not changes:
            return self.model
        if len(self.copies) > _MOST_COPIES:
            self.copies.clear()
        key = (id(self.model), repr(sorted(changes.items())))
        return self.copies.setdefault(key, (self.model, self.copy(**changes).model))[1]

    def _call_arguments(self, settings: Mapping[str, float | None]) -> dict[str, Any]:
        """The settings that this class takes with each call, and not from its fields."""
        given = {name: value for name, value in settings.items() if value is not None}
        if self.is_pipeline:
            options = dict(self.arguments.get("pipeline_kwargs") or {})
            if (temperature := given.get("temperature")) is not None:
                options |= {"do_sample": temperature > 0, "temperature": temperature or None}
            if "max_tokens" in given:
                options["max_new_tokens"] = given["max_tokens"]
            # Otherwise the reply begins with the prompt, and the instruction is read as the answer.
            return {"pipeline_kwargs": options, "skip_prompt": True}
        parameters = inspect.signature(self.model._generate).parameters
        return {name: value for name, value in given.items() if name in parameters}


def _overwritten(parameters: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`parameters` with `values` in place of those that it has; None removes one."""
    result = {}
    for name, old in parameters.items():
        if name in _OVERLAYS and isinstance(old, Mapping):
            result[name] = _overwritten(old, values)
            # ChatOllama reads `options` in place of all its fields.
            if name == "options":
                known = ("temperature", "seed", "num_predict")
                result[name] |= {k: values[k] for k in known if values.get(k) is not None}
        elif name not in values:
            result[name] = old
        elif values[name] is not None:
            result[name] = values[name]
    return result


def _find(request: Mapping[str, Any], name: str) -> list[Any]:
    """List the values of a parameter in a request and in its dicts of raw parameters."""
    places = [request, *(request.get(key) for key in (*_OVERLAYS, "config"))]
    found = (nested(place, name) for place in places)
    return [value for value in found if value is not None and not inspect.isroutine(value)]


# Where ChatOpenAI and ChatAnthropic keep the SDK's clients, and ChatOpenAI a part of each.
_CLIENTS = {
    "root_client": "client",
    "root_async_client": "async_client",
    "_client": "",
    "_async_client": "",
}


def turn_off_retries(model: Any) -> bool:
    """Give a private copy of a chat model its own SDK clients, without retries. False if none."""
    found = False
    for name, part in _CLIENTS.items():
        client: Any = getattr(model, name, None)
        if hasattr(client, "with_options") and isinstance(nested(client, "max_retries"), int):
            found, vars(model)[name] = True, client.with_options(max_retries=0)
            if part and vars(model).get(part, False) is nested(client, "chat", "completions"):
                vars(model)[part] = vars(model)[name].chat.completions
    return found


def portable(bound: BoundModel) -> tuple[type[BaseChatModel], dict[str, Any], dict[str, Any]]:
    """Return the model's class, constructor arguments and bound arguments, without keys."""
    model = bound.model
    fields = type(model).model_fields
    given = {
        name: getattr(model, name)
        for name in sorted(model.model_fields_set & fields.keys() - model.lc_secrets.keys())
        if not fields[name].exclude
        and ("client" not in name or isinstance(getattr(model, name), Mapping))
    }
    public = public_settings(given, type(model).__name__)
    settings = {fields[name].alias or name: value for name, value in public.items()}
    return type(model), settings, public_settings(bound.arguments, "bind()")
