"""`install flux`, and its removal."""
