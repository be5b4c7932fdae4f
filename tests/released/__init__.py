"""What each release stored and documented, and the tests that it still holds. See make.py."""
