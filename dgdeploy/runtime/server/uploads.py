"""Image files from a multipart form, kept in memory."""

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from dgdeploy.errors import first_line
from dgdeploy.runtime.server.limits import Limits, Refusal

HOW = "Send each image as a file of a multipart form, as `curl -F image=@cat.jpg` does."
MAX_PART_HEAD = 8192


class Upload:
    """Parses the body as it arrives. A part with a file name is an image, whatever its field is called."""

    def __init__(self, content_type: str, limits: Limits) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise Refusal("The body is not multipart/form-data", HOW, 415)
        self.names: list[str] = []
        self.images: list[bytes] = []
        self.top_k: str | None = None
        self._limits, self._ended = limits, False
        self._head, self._pieces = bytearray(), list[bytes]()
        try:
            self._parser: MultipartParser | None = MultipartParser(
                options[b"boundary"],
                {
                    "on_header_begin": lambda: self._head.extend(b"\n"),
                    "on_header_field": lambda data, start, end: self._add_to_head(data[start:end].lower()),
                    "on_header_value": lambda data, start, end: self._add_to_head(data[start:end]),
                    "on_part_data": lambda data, start, end: self._pieces.append(data[start:end]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _damaged(first_line(error)) from error

    def write(self, piece: bytes) -> None:
        try:
            if self._parser and not self._ended:
                self._parser.write(piece)
        except FormParserError as error:
            raise _damaged(first_line(error)) from error

    def ask_for_top(self, top_k: str) -> None:
        if self.top_k not in (None, top_k):
            raise Refusal("top_k is given twice, with different values", "Give it once, in the query or the form.")
        self.top_k = top_k

    def require_whole(self) -> None:
        if not self._ended:
            raise _damaged("it ends too soon")
        if not self.images:
            raise Refusal("The form has no image", HOW)

    def close(self) -> None:
        self._parser = None  # it points back here, and a cycle would keep the images until the collector ran

    def _add_to_head(self, piece: bytes) -> None:
        self._head += piece
        if len(self._head) > MAX_PART_HEAD:
            raise _damaged("a part's headers are too long")

    def _end_part(self) -> None:
        disposition = bytes(self._head).partition(b"\ncontent-disposition")[2].partition(b"\n")[0]
        options, content = parse_options_header(disposition)[1], b"".join(self._pieces)
        self._head.clear()
        self._pieces.clear()
        if b"filename" in options:
            self._limits.require_count(len(self.images) + 1)
            self.names.append(options[b"filename"].decode(errors="backslashreplace"))
            self.images.append(content)
        elif options.get(b"name") == b"top_k":
            self.ask_for_top(content[:20].decode(errors="replace"))
        else:
            field = options.get(b"name", b"").decode(errors="replace")
            raise Refusal(f"The field {field!r} is neither a file nor top_k, and the server opens no path or URL", HOW)

    def _end(self) -> None:
        self._ended = True


def _damaged(why: str) -> Refusal:
    return Refusal(f"The form is damaged ({why})", HOW)
