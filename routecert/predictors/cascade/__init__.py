"""Answering with the answer of one of the models that a case has bought."""
