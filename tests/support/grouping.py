"""Running an answer type's grouping without a Voter."""


def group(answer_type, answers, question="What is it?"):
    """Each answer's class number, and the warning codes. It runs local steps, and asks no model."""
    grouping = answer_type.grouping(question)
    steps, outcome = grouping.add(answers), None
    try:
        while True:
            outcome = steps.send(outcome).work()
    except StopIteration as end:
        return end.value, [caveat.code for caveat in grouping.warnings()]
