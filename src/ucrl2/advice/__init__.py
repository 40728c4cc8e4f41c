"""From counts to a recommendation. docs/advice.md gives the method."""
