"""Legacy's layer records, which stored models hold and raw `Layer(...)` calls make, as calls of the layer functions."""
