"""Plan and draw the samples that a comparison needs."""
