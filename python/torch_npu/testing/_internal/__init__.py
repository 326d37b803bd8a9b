"""What upstream's tests take from a private package."""
