"""Reporting for a machine, a wrapped job or a Python program."""
