"""Decide when a backend's next request may go out: its rate limits, and its outages.

Nothing here waits or reads the clock. Each method is given the time, in seconds.
"""
