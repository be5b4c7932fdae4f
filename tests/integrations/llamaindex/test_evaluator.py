import pytest
from llama_index.core.base.response.schema import Response
from llama_index.core.evaluation import BatchEvalRunner
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.evaluation.votive import VotiveEvaluator
from llama_index.query_engine.votive import VotiveQueryEngine

from tests.claims.judging import FEE, POLICY, TRUE, judge_saying, word_judge
from tests.support.judges import Judge
from tests.support.scripted import Scripted
from votive import ClaimCheck, ConfigError, InputError

ASKED = "What is the refund policy?"


@pytest.mark.parametrize("method", ["evaluate", "aevaluate"])
async def test_one_request_fails_an_invented_fee_and_names_it(method):
    judge = word_judge()
    outcome = getattr(VotiveEvaluator(judge), method)(ASKED, f"{TRUE} {FEE}", ["", *POLICY])
    outcome = await outcome if method == "aevaluate" else outcome
    assert (outcome.passing, outcome.invalid_result, len(judge.prompts)) == (False, False, 1)
    assert outcome.score < 0.5
    assert outcome.feedback.startswith(f"2 of 3 claims are supported.\nunsupported: {FEE}")
    assert [claim.sources for claim in outcome.claims] == [(2,), (2,), ()]


@pytest.mark.parametrize(("min_confidence", "passing"), [(0.7, True), (0.9, False)])
def test_a_supported_response_passes_if_it_is_sure_enough(min_confidence, passing):
    judge = judge_saying("", "supported", "3", "2")
    evaluator = VotiveEvaluator(judge, min_confidence=min_confidence)
    outcome = evaluator.evaluate(response=TRUE, contexts=POLICY)
    assert (outcome.passing, outcome.score > 0.5) == (passing, True)


def test_a_claim_that_would_be_dropped_still_fails_the_response():
    evaluator = VotiveEvaluator(word_judge(), claims=ClaimCheck(unsupported="drop"))
    outcome = evaluator.evaluate(ASKED, f"{TRUE} {FEE}", POLICY)
    assert (outcome.passing, outcome.score < 0.5) == (False, True)


def test_without_contexts_it_checks_against_new_samples():
    model = Scripted([f"Certainly. {TRUE}"])
    evaluator = VotiveEvaluator(model, claims=ClaimCheck(word_judge()))
    assert evaluator.evaluate(ASKED, TRUE).passing
    assert not evaluator.evaluate(ASKED, FEE).passing


def test_a_nodes_metadata_counts_as_context():
    node = TextNode(text="Returns are welcome.", metadata={"terms": TRUE})
    response = Response(TRUE, [NodeWithScore(node=node)])
    assert VotiveEvaluator(word_judge()).evaluate_response(ASKED, response).passing


@pytest.mark.parametrize(
    ("judge", "response", "contexts", "reason"),
    [
        (Judge(lambda prompt: "All fine!"), TRUE, POLICY, "2 of 2 claims are unchecked"),
        (word_judge(), " ", POLICY, "is empty"),
        (word_judge(), "Hello!", POLICY, "no claim"),
        (word_judge(), TRUE, [], "hold no text"),
    ],
)
def test_what_cannot_be_checked_is_invalid_and_does_not_pass(judge, response, contexts, reason):
    outcome = VotiveEvaluator(judge).evaluate(ASKED, response, contexts)
    assert (outcome.invalid_result, outcome.passing, outcome.score) == (True, False, None)
    assert reason in outcome.invalid_reason


@pytest.mark.parametrize("given", [{"query": ASKED}, {"response": TRUE}])
def test_a_missing_response_or_missing_evidence_is_refused(given):
    with pytest.raises(InputError):
        VotiveEvaluator(word_judge()).evaluate(**given)


def test_a_threshold_in_percent_is_refused():
    with pytest.raises(ConfigError, match="from 0 to 1, not 90"):
        VotiveEvaluator(word_judge(), min_confidence=90)


async def test_it_runs_in_a_batch_over_an_engine(retriever_of):
    engine = VotiveQueryEngine(retriever_of(*POLICY), Scripted([TRUE]))
    runner = BatchEvalRunner({"claims": VotiveEvaluator(word_judge())})
    outcomes = await runner.aevaluate_queries(engine, [ASKED, "And refunds?"])
    assert [outcome.passing for outcome in outcomes["claims"]] == [True, True]
