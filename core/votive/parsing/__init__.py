"""Turn a reply's text into spans and numbers: thinking, markup, answer labels, numerals, JSON."""
