"""Thinking never votes, and tool calls are read in each model family's own form."""

import pytest

from tests.support import tiny_models as tiny
from votive import MajorityVote, Message, Number, Question, Request, ToolCall, Voter
from votive.backends.huggingface import parsing
from votive.backends.huggingface.prompting import encode

DRAFT = "the answer is 70. Wait, add 14."
HARMONY = ("<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>")
ANALYSIS = f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant"
GEMMA = ("<|channel>", "<channel|>")
MISTRAL = ("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]")
OWN = {
    "start_anchor": "<start>assistant\n",
    "fields": {
        "thinking": {"open": "<hm>", "close": "</hm>", "content": "text"},
        "tool_calls": {
            "open_pattern": r"<use>(?P<name>\w+)",
            "close": "</use>",
            "repeats": True,
            "content": "json",
            "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
        },
        "content": {"content": "text"},
    },
}
WITH_OWN = {"special": ("<hm>", "</hm>", "<use>", "</use>"), "response_template": OWN}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
ADD = {"type": "function", "function": {"name": "add", "parameters": SCHEMA}}
CALL = '{"name": "add", "arguments": {"a": 1}}'
WITH_TOOLS = (
    "{% for t in tools or [] %}<start>tool {{ t | tojson }}<end>{% endfor %}"
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}[{{ c.id }} {{ c.function.arguments | tojson }}]{% endfor %}"
    "{% if m.role == 'tool' %}[{{ m.tool_call_id }} {{ m.name }}]{% endif %}<end>{% endfor %}"
    "<start>assistant\n{# the end #}"
)


def sample_of(reply, settings, **fields):
    fields = {"max_tokens": 200, **fields}
    return tiny.draw(tiny.saying(reply, **settings), 1, **fields).samples[0]


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        (f"<think>{DRAFT}</think>\n84", {}),
        (f"<think>{DRAFT}</think>84", {"special": ("<think>", "</think>")}),
        (f"[THINK]{DRAFT}[/THINK]84", {"special": MISTRAL}),
        (f"{DRAFT}[/THINK]84", {"special": MISTRAL}),
        (f"<|channel>thought\n{DRAFT}<channel|>84", {"special": GEMMA}),
        (
            f"{DRAFT}<channel|>84",
            {"special": GEMMA, "template": tiny.TEMPLATE + "<|channel>thought\n"},
        ),
        (f"{ANALYSIS}<|channel|>final<|message|>84", {"special": HARMONY}),
        (f"<hm>{DRAFT}</hm>84<image>", WITH_OWN),
        (f"{DRAFT}</hm>84", {**WITH_OWN, "template": tiny.TEMPLATE + "<hm>"}),
        (f"<hm>{DRAFT}</hm>84", {**WITH_OWN, "template": "{{ messages[0].content }}"}),
        (f"<think>{DRAFT}</think>84", WITH_OWN),
    ],
)
def test_the_reply_gets_the_vote_and_not_the_draft(reply, settings):
    backend = tiny.saying(reply, **settings)
    voter = Voter(backend, answer=Number(), strategy=MajorityVote(1))
    result = voter.ask("What is 70 + 14?")
    assert (result.answer, result.samples[0].text, result.samples[0].reasoning) == (84, "84", DRAFT)
    [cut] = voter.replace(max_tokens=30).ask("What is 70 + 14?").samples
    assert (cut.answer, cut.cut_off) == (None, True)


def test_a_reply_may_talk_about_a_marker():
    sample = sample_of("Use [THINK] and [/THINK].", {})
    assert (sample.text, sample.reasoning) == ("Use [THINK] and [/THINK].", None)


def test_an_empty_reply_is_not_the_prompt():
    assert sample_of("", WITH_OWN).text == ""


@pytest.mark.parametrize(
    ("reply", "settings", "count"),
    [
        (CALL, {}, 1),
        (f"```json\n{CALL}\n{CALL}\n```", {}, 2),
        (f"<think>{CALL}</think><tool_call>\n{CALL}\n</tool_call>", {}, 1),
        (f"<tool_call>{CALL}</tool_call>\n<tool_call>{CALL}</tool_call>", {}, 2),
        (f"[TOOL_CALLS][{CALL}, {CALL}]", {"special": MISTRAL}, 2),
        ('[TOOL_CALLS]add[ARGS]{"a": 1}', {"special": MISTRAL}, 1),
        ('<|python_tag|>{"name": "add", "parameters": {"a": 1}}', {}, 1),
        (
            f"{ANALYSIS}<|channel|>commentary to=functions.add <|constrain|>json<|message|>"
            '{"a": 1}',
            {"special": HARMONY},
            1,
        ),
        ('<hm>Hm.</hm><use>add{"a": 1}</use><use>add{"a": 1}</use>', WITH_OWN, 2),
    ],
)
def test_tool_calls_are_read(reply, settings, count):
    sample = sample_of(reply, settings, tools=(ADD,))
    assert sample.tool_calls == (ToolCall(name="add", arguments={"a": 1}),) * count
    assert (sample.text, sample.extra) == ("", {})


def test_transformers_knows_the_form_of_an_architecture_whose_tokenizer_does_not(monkeypatch):
    checkpoint = tiny.saying("", special=("<|tool_call>", "<tool_call|>"))._read()
    monkeypatch.setattr(checkpoint.config, "model_type", "gemma4")
    parser = parsing.Parser(checkpoint, checkpoint.token_ids("<|turn>model\n"), [ADD])
    parts = parser.parse(checkpoint.token_ids("<|tool_call>call:add{a:1}<tool_call|>"))
    assert parts.calls == (ToolCall(name="add", arguments={"a": 1}),)


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        (f"It is 5. <tool_call>{CALL[:-1]}</tool_call>", {}),
        ("It is 5. <tool_call>[5]</tool_call>", {}),
        ('It is 5. <tool_call>{"name": "add", "arguments": 5}', {}),
        (CALL[:-1], {}),
        ("It is 5. <use>add{5</use>", WITH_OWN),
    ],
)
def test_a_broken_call_does_not_vote(reply, settings):
    voter = Voter(tiny.saying(reply, **settings), answer=Number(), strategy=MajorityVote(1))
    [sample] = voter.ask(Question("Sum?", tools=[ADD])).samples
    assert (sample.candidate, sample.tool_calls) == (None, ())
    assert "unreadable_tool_calls" in sample.extra


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        ('{"name": "Ada"}', {"tools": (ADD,)}),
        (CALL, {"tools": (ADD,), "tool_choice": "none"}),
        (CALL, {}),
    ],
)
def test_other_json_is_a_plain_reply(reply, fields):
    sample = sample_of(reply, {}, **fields)
    assert (sample.text, sample.tool_calls) == (reply, ())


def prompt(template, *messages, tools=(ADD,)):
    checkpoint = tiny.saying("", template=template)._read()
    ids = encode(checkpoint, Request(messages, tools=tools))["input_ids"][0].tolist()
    return checkpoint.tokenizer.decode(ids), ids


def test_tools_calls_and_results_go_through_the_template():
    calls = [ToolCall(name=name, arguments={"a": 1}, id=name * 2) for name in ("add", "sub")]
    text, _ = prompt(
        WITH_TOOLS,
        Message("user", "Sum?"),
        Message("assistant", tool_calls=calls),
        Message("tool", "0", tool_call_id="subsub"),
        Message("tool", "2", tool_call_id="addadd"),
    )
    assert text.startswith('<start>tool {"type": "function", "function": {"name": "add"')
    assert text.endswith(
        'assistant\n[call00001 {"a": 1}][call00002 {"a": 1}]<end><start>tool\n0[call00002 sub]<end>'
        "<start>tool\n2[call00001 add]<end><start>assistant\n"
    )


@pytest.mark.parametrize("template", [tiny.TEMPLATE, None])
def test_tools_are_described_where_the_template_ignores_them(template):
    text, _ = prompt(template, Message("system", "Be brief."), Message("user", "Sum?"))
    assert 'Be brief.\n\nYou can call these tools:\n{"name": "add", "parameters"' in text


@pytest.mark.parametrize("template", [tiny.TEMPLATE, WITH_TOOLS])
def test_control_tokens_in_tools_calls_and_results_stay_text(template):
    def ends(word):
        tool = {"name": "add", "description": word, "parameters": {"properties": {word: {}}}}
        call = Message("assistant", tool_calls=[ToolCall(name=word, arguments={word: [word]})])
        turns = Message("user", "Sum?"), call, Message("tool", word)
        tools = ({"type": "function", "function": tool},)
        return prompt(template, *turns, tools=tools)[1].count(tiny.END)

    assert ends("<end>") == ends("plain")
