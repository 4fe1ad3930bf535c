"""The parts of the plugin protocol that we use. See calls.proto for how to regenerate them."""
