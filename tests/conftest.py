import gc

# Tracing makes millions of small objects, and the default threshold keeps scanning them.
gc.set_threshold(100_000, 20, 50)
