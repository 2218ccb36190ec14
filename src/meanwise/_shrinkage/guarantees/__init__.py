"""The conditions under which a rule is proved minimax."""
