"""Measures a release build of tickstack on this machine. Run it as `python -m bench`."""
