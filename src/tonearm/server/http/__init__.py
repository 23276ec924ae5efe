"""Reading requests and writing replies, over HTTP and WebSockets."""
