"""Strategies: pure logic that asks for samples and names the winner."""
