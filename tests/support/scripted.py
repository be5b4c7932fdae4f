"""A backend that plays queued replies, for exact logic and faults."""

from votive import Backend, Batch, Sample, Usage


class Scripted(Backend):
    """Sample number i of every question is `replies[i]`, cycling.

    A reply is a string, a Sample, or an exception for the request that would start with it.
    Each request bills 10 input tokens, and each sample 3 output tokens.
    """

    supports = frozenset({"images", "tools"})
    retries = 0

    def __init__(self, replies, name="scripted", **attributes):
        self.replies = list(replies)
        self.name = name
        self.draws = []
        self.requests = []
        self.closed = 0
        vars(self).update(attributes)

    def draw(self, opened, draw):
        self.draws.append(draw)
        self.requests.append(opened)
        samples = []
        for position in range(draw.position, draw.position + draw.n):
            reply = self.replies[position % len(self.replies)]
            if isinstance(reply, BaseException):
                if not samples:
                    raise reply
                break
            if isinstance(reply, str):
                reply = Sample(text=reply, temperature=draw.temperature, output_tokens=3)
            samples.append(reply)
        return Batch(samples, Usage(requests=1, input_tokens=10, output_tokens=3 * len(samples)))

    def close(self, opened):
        self.closed += 1


def voting(letters, name="scripted", **attributes):
    """A model whose samples answer `letters` in turn. A "." is an unreadable reply."""
    replies = ["" if letter == "." else f"Answer: {letter}" for letter in letters]
    return Scripted(replies, name, **attributes)
