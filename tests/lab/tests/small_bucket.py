"""A stand-in for one S3 bucket, for a node to run. It checks the key's id and no signature."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

ENTRY = "<Contents><Key>{}</Key><Size>{}</Size></Contents>"
objects = {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        key = urlsplit(self.path).path.split("/", 2)[2]
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = 200, b""
        if "Credential=right/" not in self.headers["Authorization"]:
            status = 403
        elif self.command == "PUT":
            objects[key] = sent
        elif not key:
            entries = "".join(ENTRY.format(name, len(data)) for name, data in objects.items())
            body = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        else:
            status, body = (200, objects[key]) if key in objects else (404, b"")
        self.send_response(status)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_GET


if __name__ == "__main__":
    HTTPServer(("", 9000), Handler).serve_forever()
