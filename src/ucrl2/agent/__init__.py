"""The online agent, and its checkpoints."""
