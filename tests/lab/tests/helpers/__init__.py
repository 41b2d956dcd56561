"""Code that the lab's tests share. The fixtures are in `conftest.py`."""
