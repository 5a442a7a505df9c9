"""The floor: a proxy that only moves bytes."""

import shutil

from bench import BenchError
from bench.subjects.peer import Peer

_CONFIG = """
daemon off;
worker_processes 1;
pid nginx.pid;
error_log stderr;
events { worker_connections 4096; }

http {
    access_log off;
    keepalive_requests 1000000;
    client_body_buffer_size 256k;  # or a large request would go through a file

    # The built-in paths need root.
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;

    upstream provider {
        server 127.0.0.1:%(provider_port)d;
        keepalive 128;
        keepalive_requests 1000000;
    }
    server {
        listen 127.0.0.1:%(port)d backlog=2048;
        location = /health { return 200; }
        location / {
            # The provider turns proxy_buffering off for streams, with X-Accel-Buffering.
            proxy_pass http://provider;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }
    }
}
"""

# Debian keeps it outside an ordinary user's PATH.
_PROGRAM = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


class Nginx(Peer):
    id = name = "nginx"
    health_path = "/health"

    @classmethod
    def install(cls) -> None:
        if not _PROGRAM:
            raise BenchError("install it with `apt install nginx` or `brew install nginx`")

    def prepare(self, port: int) -> list[str]:
        config = self.directory / "nginx.conf"
        config.write_text(_CONFIG % {"port": port, "provider_port": self.provider_port})
        return [str(_PROGRAM), "-p", str(self.directory), "-c", str(config), "-e", "stderr"]
