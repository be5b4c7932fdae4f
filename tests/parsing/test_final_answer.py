import pytest

from votive.parsing.final_answer import final_answer, without_answer_line
from votive.parsing.thinking import visible


@pytest.mark.parametrize(
    "reply",
    [
        "Answer: 42",
        "ANSWER:42",
        "Answer : 42",
        "Answer - 42",
        "Answer = 42",
        "So that is it. Answer: 42",
        "**Answer:** 42",
        "**Answer**: 42",
        "**Answer: 42**",
        "**The final answer is 42**",
        "__Final answer:__ 42",
        "> *Answer:* 42",
        "### Final Answer\n\n42",
        "**Answer**\n42",
        "**Answer:**\n\n42\n\nThanks for asking.",
        "Answer:\r\n42\r\n",
        "\ufeffAnswer: 42<|im_end|>",
        "final_answer: 42",
        "Réponse : 42",
        "Antwort: 42",
        "最终答案：42",
        "Thus the answer is 42",
        "My final answer is: 42",
        "The answer to your question would be 42",
        "The answer is therefore 42",
        r"\boxed{42}",
        r"$\fbox{ 42 }$",
        r"\text{Answer: } 42",
        r"\textbf{Answer:} 42",
        r"\boxed{\text{Answer: 42}}",
        r"Answer: $\boxed{42}$.",
        r"\boxed{42}, in \boxed{} as asked",
        "6 * 7\n#### 42",
        "#### 42\nThat was fun.",
        "<answer>\n42\n</answer>",
        r"<ANSWER>The answer is \boxed{42}</ANSWER>",
        '{"answer": 42}',
        '{"steps": 3, "Final Answer": "42"}',
        "{'final_answer': '42'}",
        '{"finalAnswer": 42}',
        '{"answer": "42", "why": "at first the answer is 41"}',
        '{"answer": 42, "drafts": [{"answer": 41}]}',
        '{"why": "so \\"answer\\": \\"41\\" was wrong", "answer": "42"}',
        '{"why": "a "quoted"\nline \\q", "answer": "42"}',
        r"\boxed{41} was wrong. Answer: 42",
        "Answer: 41\n#### 42",
        "<answer>41</answer> no: the answer is 42",
        '{"answer": 41}\nAnswer: 42',
        "Answer: 42\n#### Checking the sum\nIt holds.",
        "Answer: 42\nLet me verify the answer: 6 * 7.",
        "Answer: 42\nIf the answer is 41, the sum fails.",
        "Answer: 42\nSo the answer is correct.",
        "Answer: 42\n\n(If you meant 8 crates, the answer is 48.)",
        "\\boxed{42}\nNote: with 8 crates the answer would be 48.",
        "Answer: 42\nI hope the answer is useful.",
        "Answer: 41\nWait. If I add the last one, the answer is 42",
        "Answer: 41\nWith the tax, the answer is 42",
        "If x is 6, the answer is 42",
        "<b>Answer:</b> 42",
        "<p>Answer: 42</p>",
        "Answer: 42 ✅",
        "Answer: 42\nThe answer is based on line 3.",
        "Answer: 42\nA common wrong answer is 41.",
        "Answer: 42\nI ended with 'Answer:' as asked.",
        "Answer: 42\nWait, let me check: 6 * 7 is that.",
        "<think>Answer: 41</think>Answer: 42",
        "Answer: 42<thinking>Answer: 41</thinking>",
        "Answer: 42\n<think>Or else the answer is 41",
    ],
)
def test_the_last_real_marker_wins(reply):
    marked = final_answer(reply)
    assert (marked.text, marked.firm) == ("42", True)


@pytest.mark.parametrize(
    "reply",
    [
        "Answer: 41\nAnswer:",
        "Answer: 41\n\\boxed{4",
        "Answer: 41\n$\\boxed 42$",
        '{"answer": null}',
        '{"answer": "4',
        "Answer: [your answer here]",
        "Answer: I do not know",
        "Answer: it cannot be determined",
        "Perhaps the answer is 41.",
        "You might think the answer is 41. In fact it is 42.",
        "At first glance the answer is 41. Working it out gives 42.",
        "I don't think the answer is 41.",
        "The answer is not 41.",
        "The answer is 41. Wait, that's wrong.",
        "\\boxed{41}\nNo, wait.",
    ],
)
def test_a_missing_doubted_or_retracted_answer_is_not_firm(reply):
    assert not final_answer(reply).firm


@pytest.mark.parametrize(
    "reply", ["", "Paris", "I will answer soon.", "#### Step 1\nAdd.", "<think>Answer: 3</think>"]
)
def test_a_reply_may_have_no_marker(reply):
    assert final_answer(reply) is None


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"$\boxed{1}$ and $\boxed{2}$", "1, 2"),
        (r"$x=\boxed{1}$ and $x=\boxed{2}$", "1, 2"),
        (r"\(\boxed{1}\) or \(\boxed{2}\)", "1 or 2"),
        ('{"answer": "\\\\frac{1}{2}"}', r"\frac{1}{2}"),
        ('{"answer": "\\frac{1}{2} \\times \\u03c0"}', r"\frac{1}{2} \times π"),
        ("The answer is:\n\\[\nx + 1\n\\]\nDone.", "\\[\nx + 1\n\\]"),
    ],
)
def test_latex_comes_through_whole(reply, words):
    assert final_answer(reply).text == words


@pytest.mark.parametrize(
    "reply",
    [
        "<think>a</think>Hello",
        "a</think>\n\nHello",
        "<Thinking>a</Thinking>Hello<think>b",
        "[THINK]a[/THINK]Hello",
        "<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>Hello<|return|>",
    ],
)
def test_reasoning_blocks_are_left_out(reply):
    assert visible(reply) == "Hello"


@pytest.mark.parametrize(
    ("reply", "prose"),
    [
        ("It was built in 1823.\nAnswer: 1823", "It was built in 1823."),
        ("It was built in 1823. Answer: 1823", "It was built in 1823."),
        ("It is **old**. **Answer:** 1823", "It is **old**."),
        ("It is **old.** Answer: 1823", "It is **old.**"),
        ("<think>Hm.</think>One.\n\nTwo.\n\n---\n**Final Answer: 1823**\n", "One.\n\nTwo."),
        ("One.\n\n### Answer\n1823", "One."),
        ("One.\nAnswer: \\boxed{1823}", "One."),
        ("One.\nAnswer: 1823\n\nSource: [1]", "One.\n\nSource: [1]"),
        ("Answer: 1823", ""),
        ("Answer: 1823\nIt was a wet year.", "1823\nIt was a wet year."),
        ("Answer: It is old.\nAnswer: 1823", "Answer: It is old."),
        ("So the answer is 1823.", "So the answer is 1823."),
        ("Here is the answer: 1823", "Here is the answer: 1823"),
        ("Use `<think>` tags.\n\n    indented  text", "Use `<think>` tags.\n\n    indented  text"),
        ("Run:\n```python\nanswer = 42\nprint(answer)\n```", None),
        ("```yaml\nanswer: 42\n```", None),
        (
            "Q: Why?\nAnswer: Rain.\n\nQ: When?\nIn May.\nThat is all the FAQ says.\nMore soon.",
            None,
        ),
    ],
)
def test_prose_loses_only_the_reasoning_and_the_answer_line(reply, prose):
    assert without_answer_line(reply) == (reply if prose is None else prose)
