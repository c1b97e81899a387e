"""Decoded messages as tests compare them."""

from processor.messages.inputs import Result, ResultWithExtras


def plain(message):
    """Without a result's extra fields, which it holds or not by the records around it."""
    if isinstance(message, ResultWithExtras):
        return Result(**{name: getattr(message, name) for name in Result.__struct_fields__})
    return message
