"""Compare objects and tool calls: typed values exactly, and strings by what they mean."""
