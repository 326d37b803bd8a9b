"""The helpers that upstream's tests, and users' tests modelled on them, import."""
