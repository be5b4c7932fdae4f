"""Run one question or many. This is the only package that calls a backend.

`run` has the entry points. `rounds` steps through a strategy, `loop` adds the reading and the
Result, and `dispatch` turns a round into requests; none of them does I/O. `blocking` and
`asynchronous` are the two thin drivers that make the requests.
"""
