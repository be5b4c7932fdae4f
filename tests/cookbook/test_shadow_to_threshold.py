"""Recipe 13."""

from tests.support.judges import by_meaning


def test_a_chain_goes_from_shadow_to_a_threshold(run, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    rows = (f"{'Hard' if n % 5 == 0 else 'Easy'} {n},billing\n" for n in range(70))
    (tmp_path / "traffic.csv").write_text("question,gold\n" + "".join(rows))

    def reply(body, index):
        if len(body["messages"]) == 1:
            return by_meaning(str, kind="answer").reply(body["messages"][0]["content"])
        hard = "Hard" in body["messages"][-1]["content"]
        return ["returns", "delivery", "account"][index % 3] if hard else "billing"

    server.reply = reply
    printed = run("13_from_shadow_to_a_threshold.py", "Easy", "Hard", "--traffic", "traffic.csv")
    assert "Feedback gives a curve and no promise" in printed
    assert "'Easy' goes to billing.\n'Hard' goes to a person." in printed
