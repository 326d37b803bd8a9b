"""Keeps users' text from acting as terminal codes, invalid XML or shell syntax."""

import os
import shlex
import unicodedata


def _is_safe(character: str) -> bool:
    # str.isprintable rejects no-break and wide spaces, which are common in names and paths.
    return character.isprintable() or unicodedata.category(character) == "Zs"


def one_line(text: str) -> str:
    """Writes control and invisible characters, line breaks included, as Python escapes."""
    return "".join(c if _is_safe(c) else ascii(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """Like `one_line`, but keeps line breaks."""
    return "\n".join(map(one_line, text.split("\n")))


def ascii_spelling(text: str) -> str:
    """Gives the same result for a name and for any escaped form in which it was printed."""
    return one_line(text).encode("ascii", "backslashreplace").decode()


def shell_word(text: str) -> str:
    """Quotes one argument so that it is safe to print and a shell reads back the same bytes."""
    if all(map(_is_safe, text)):
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"
