"""The real tier: upstream's programs in the stand-in's place. See docs/lab-real.md."""
