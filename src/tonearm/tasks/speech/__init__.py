"""Speaking a text: `Speaker`, and the steps between a request and its audio."""
