"""GPUs behind one small interface. Vendor errors end here."""
