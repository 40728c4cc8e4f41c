"""Finite MDPs: ordered states and actions, and the outcomes of each pair."""
