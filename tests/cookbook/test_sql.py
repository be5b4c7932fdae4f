"""Recipe 12. The loopback server plays the model, and SQLite is real."""

import json

NEVER_ORDERED = [
    "SELECT name FROM customers WHERE id NOT IN (SELECT customer FROM orders)",
    "select c.name from customers c left join orders o on o.customer = c.id where o.id is null;",
    "SELECT name FROM customers WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer = customers.id)",  # noqa: E501
]


def ask(run, server, queries):
    server.reply = [json.dumps({"sql": sql}) for sql in queries]
    return run("12_sql_by_its_rows.py", "Who has never ordered?")


def test_queries_with_the_same_rows_agree_without_a_judge(run, server):
    assert "[('Cy',)]\n  Confidence 0.86, from 3 wordings" in ask(run, server, NEVER_ORDERED)
    assert len(server.requests) == 1


def test_a_query_that_writes_cannot_win(run, server):
    assert "the votes were []" in ask(run, server, ["DELETE FROM orders RETURNING id"])


def test_queries_that_find_nothing_do_not_agree(run, server):
    empty = [f"SELECT name FROM customers WHERE id = {id}" for id in (7, 8, 9)]
    assert "No reliable query" in ask(run, server, empty)
