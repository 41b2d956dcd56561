"""The real tier: upstream's programs in the stand-in's place. See docs/development/lab-real.md."""
