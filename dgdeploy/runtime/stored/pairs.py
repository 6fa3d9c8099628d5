"""A file and the record that holds its checksum, written and read as a pair.

Two files cannot be replaced in one step. So the new record is written first, under another name, then the content,
and then the record takes its place. Wherever that stops, the checksum tells which record belongs to the content.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.files import sha256, write_bytes, write_text
from dgdeploy.manifest import read_stored_text


@dataclass(frozen=True)
class FilePair:
    content: Path
    record: Path
    checksum_in: Callable[[bytes], str | None]  # reads it from a record's text

    @property
    def next_record(self) -> Path:
        return self.record.with_suffix(".next.json")

    def has_record(self) -> bool:
        return self.next_record.is_file() or self.record.is_file()

    def write(self, content: bytes, record: str) -> None:
        """For one writer at a time, as is `settle`."""
        self.settle()
        try:
            write_text(self.next_record, record)
            write_bytes(self.content, content)
            self.next_record.replace(self.record)
        finally:
            self.settle()

    def settle(self) -> None:
        """Finish or take back a write that was cut short."""
        if not self.next_record.exists():
            return
        with suppress(DgdeployError, FileNotFoundError):
            if self.checksum_in(read_stored_text(self.next_record)) == sha256(self.content.read_bytes()):
                self.next_record.replace(self.record)
        self.next_record.unlink(missing_ok=True)

    def read(self) -> tuple[bytes | None, list[bytes]]:
        """The content, if there is any, and the text of each record that may be its own."""
        before = self._record_texts()
        content = self.content.read_bytes() if self.content.is_file() else None
        # On both sides of the content, since a writer may be saving a newer pair meanwhile.
        return content, list(dict.fromkeys(before + self._record_texts()))

    def _record_texts(self) -> list[bytes]:
        texts = []
        for path in filter(Path.is_file, (self.next_record, self.record)):
            with suppress(FileNotFoundError):
                texts.append(read_stored_text(path))
        return texts
