"""Certifying a bundle anew, at a site that holds only it and labelled cases of its own."""
