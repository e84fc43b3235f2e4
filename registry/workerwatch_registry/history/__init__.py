"""Samples packed for the store, and the questions that they answer."""
