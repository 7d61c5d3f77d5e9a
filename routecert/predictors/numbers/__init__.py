"""Numbers as answers: a regressor gives the answer, and a judge of its misses the confidence."""
