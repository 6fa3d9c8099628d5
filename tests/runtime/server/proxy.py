"""A real nginx on loopback, set up as docs/serve.md says, but for its limit on a body, which is the default 1 MiB."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.runtime.server.serving import is_listening, wait_until

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%d;
        location /models/colours/ { proxy_pass http://127.0.0.1:%d/; }
    }
}
"""


@contextmanager
def nginx(folder, upstream_port):
    """Yields the address of the page, under a sub-path."""
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder.mkdir()
    (folder / "nginx.conf").write_text(CONFIG % (port, upstream_port))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, "nginx did not start"
            yield f"http://127.0.0.1:{port}/models/colours"
        finally:
            process.terminate()
