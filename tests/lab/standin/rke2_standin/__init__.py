"""A stand-in for RKE2, for the lab. See docs/development/lab-standin.md."""
