import pytest
from llama_index.core.prompts import ChatPromptTemplate, PromptTemplate, RichPromptTemplate
from llama_index.core.prompts.default_prompt_selectors import DEFAULT_TEXT_QA_PROMPT_SEL
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer

from tests.support.scripted import Scripted, voting
from votive import ConfigError, MajorityVote, Text

KEY = "response_synthesizer:text_qa_template"
TEMPLATES = {
    "default": None,
    "string": "{context_str}\n{query_str}",
    "stock": DEFAULT_TEXT_QA_PROMPT_SEL,
    "chat": ChatPromptTemplate.from_messages(
        [("system", "{context_str}"), ("user", "{query_str}")]
    ),
    "mapped": PromptTemplate(
        "{notes}\n{ask}", template_var_mappings={"context_str": "notes", "query_str": "ask"}
    ),
    "rich": RichPromptTemplate("{{ context_str }}\n{{ query_str }}"),
    "rich chat": RichPromptTemplate(
        '{% chat role="user" %}{{ context_str }}\n{{ query_str }}{% endchat %}'
    ),
}


def test_prompts_are_read_and_updated_under_the_usual_key(mill):
    model = voting("a")
    engine = VotiveQueryEngine(mill, model, answer=Text(), strategy=MajorityVote(1))
    assert engine.get_prompts()[KEY].template_vars == ["context_str", "query_str"]

    engine.update_prompts({KEY: TEMPLATES["chat"]})
    engine.query("When?")
    system, user = model.requests[0].messages
    assert engine.get_prompts() == {KEY: TEMPLATES["chat"]}
    assert system.content == "The mill was built in 1820.\n\nThe bridge fell in 1901."
    assert (system.role, user.role) == ("system", "user")
    assert user.content.startswith("When?\n")
    assert "NOT_IN_CONTEXT" in user.content


def test_an_update_that_would_hide_the_question_is_refused_and_changes_nothing(mill):
    engine = VotiveQueryEngine(mill, voting("a"))
    before = engine.get_prompts()
    with pytest.raises(ConfigError, match=r"no \{query_str}"):
        engine.update_prompts({KEY: PromptTemplate("{context_str} {question}")})
    assert engine.get_prompts() == before


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_braces_in_a_document_or_a_question_stay_text(retriever_of, template):
    document = 'Set {query_str}, {{ 7 * 7 }} and {"a": {0}} {% if x %} <b>&</b> }{'
    question = "What is {context_str} or {{ query_str }}?"
    model = Scripted(["Use {x}."])
    engine = VotiveQueryEngine(
        retriever_of(document), model, strategy=MajorityVote(1), text_qa_template=template
    )
    assert str(engine.query(question)) == "Use {x}."
    prompt = "\n".join(message.content for message in model.requests[0].messages)
    assert (prompt.count(document), prompt.count(question)) == (1, 1)


def test_keywords_fill_further_variables(mill):
    model = voting("a")
    template = "Be {tone}. {context_str} {query_str}"
    synthesizer = VotiveSynthesizer(model, strategy=MajorityVote(1), text_qa_template=template)
    synthesizer.synthesize("When?", mill.nodes, tone="brief")
    assert model.requests[0].messages[0].content.startswith("Be brief. The mill")


@pytest.mark.parametrize("template", ["default", "string"])
def test_the_judge_is_shown_the_question_without_the_passages(mill, template):
    model = Scripted(["Answer: the miller", "Answer: a man who ground corn"])
    engine = VotiveQueryEngine(
        mill, model, strategy=MajorityVote(2), text_qa_template=TEMPLATES[template]
    )
    engine.query("Who built it?")
    judged = [r.messages[0].content for r in model.requests if r.purpose == "judge"]
    assert judged
    assert all("Who built it?" in prompt and "bridge" not in prompt for prompt in judged)
