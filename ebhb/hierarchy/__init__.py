"""Reads a PyMC graph: the role of each variable, and the structure that integration needs."""
