"""Text files as editors and spreadsheets save them."""

import codecs
import io
from pathlib import Path

from dgdeploy.errors import DgdeployError

SAVE_AS_UTF8 = "Save it as UTF-8 (in a spreadsheet, CSV UTF-8)."


class NotUnicodeError(DgdeployError):
    """It may be in a code page such as Windows-1252, which does not say which it is."""


def read_text(file: Path, encoding: str = "utf-8-sig") -> str:
    """Or UTF-16, if it has that byte-order mark."""
    try:
        content = file.read_bytes()
        # UTF-16 is what Windows PowerShell's >, Notepad's "Unicode" and Excel's "Unicode Text" write.
        text = content.decode("utf-16" if content[:2] in {codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE} else encoding)
    except OSError as error:
        raise DgdeployError(f"{file} cannot be read ({error.strerror})", "Check its path and permissions.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotUnicodeError(f"Line {line} of {file} is not UTF-8 text", SAVE_AS_UTF8) from error
    if "\0" in text:  # as in UTF-16 without its mark
        raise DgdeployError(f"{file} is not UTF-8 text", SAVE_AS_UTF8)
    return io.StringIO(text, newline=None).read()


def read_lines(file: Path, encoding: str = "utf-8-sig") -> list[str]:
    return list(io.StringIO(read_text(file, encoding)))
