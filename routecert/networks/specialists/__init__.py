"""The models of a plan: a shared head for any pattern, and a specialist for each pattern of its menu."""
