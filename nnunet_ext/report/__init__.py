"""A comparison as tables, figures and sentences, and the files that hold them."""
