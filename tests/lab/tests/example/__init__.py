"""Builds, checks, edits and destroys the Infomaniak example.

The tests share one cluster and run in order.
"""
