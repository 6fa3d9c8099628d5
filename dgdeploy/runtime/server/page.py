"""The page that takes dropped images. It is the same for every model, so it is safe to show without a token."""

import base64
import hashlib
import re
from pathlib import Path

from starlette.responses import HTMLResponse, Response

PAGE = Path(__file__).with_name("page.html").read_text(encoding="utf-8")


def _source(tag: str) -> str:
    """Allows the page's own script or style, and no other."""
    (content,) = re.findall(f"<{tag}>(.*)</{tag}>", PAGE, re.DOTALL)
    return f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; {_source('script')}; {_source('style')}; img-src blob: data:; connect-src 'self'; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
)


def page_response() -> Response:
    return HTMLResponse(PAGE, headers={"Content-Security-Policy": POLICY})
