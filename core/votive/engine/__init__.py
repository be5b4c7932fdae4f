"""The work of one question.

`poll` runs the strategy's loop and `dispatch` turns its rounds into requests; neither does I/O.
`blocking` and `asynchronous` are the two thin drivers that make the requests.
"""
