"""Times every feature of bayeswork beside its best peers. See README.md."""
