"""Read files of questions."""
