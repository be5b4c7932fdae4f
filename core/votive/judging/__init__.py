"""One way to ask a judge. No I/O: the engine carries out the steps that these yield."""
