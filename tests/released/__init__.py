"""What release 0.1.0 made and promised, and the tests that it still holds. See make.py."""
