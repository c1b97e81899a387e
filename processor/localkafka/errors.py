class LocalKafkaError(Exception):
    """The local broker cannot run. The message gives the cause and, where there is one, the fix."""
