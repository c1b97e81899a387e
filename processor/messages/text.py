"""Text for people, on a terminal or a page."""

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def plain(text: str, characters: int | None = None) -> str:
    """The text with control and invisible characters written as escapes, cut to a length if one is given."""
    if characters is not None and len(text) > characters:
        text = text[: characters - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def duration(seconds: float) -> str:
    """In its two largest units, rounded down: 3h 12m."""
    left, parts = max(0, int(seconds)), list[str]()
    for unit, size in _UNITS:
        number, left = divmod(left, size)
        if number or parts or size == 1:
            parts.append(f"{number}{unit}")
    return " ".join(parts[:2])
