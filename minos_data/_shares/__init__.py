"""Estimates the true share of each option, from many answers and a few labels."""
