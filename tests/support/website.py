"""A loopback HTTP server with responses that each test configures."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Website(ThreadingHTTPServer):
    """Serves `responses[path]` and records every request.

    A response is a body, a (status, headers, body) tuple, None to close the connection, or a list of these
    that is consumed in order and whose last item repeats.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses = {}
        self.requests = []
        self.request_times = []
        self.user_agents = set()


class _Handler(BaseHTTPRequestHandler):
    server: Website

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.request_times.append(time.monotonic())
        self.server.user_agents.add(self.headers["User-Agent"])
        response = self.server.responses.get(self.path, (404, {}, b""))
        if isinstance(response, list):
            response = response.pop(0) if len(response) > 1 else response[0]
        if response is None:
            return
        status, headers, body = response if isinstance(response, tuple) else (200, {}, response)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_website():
    with Website() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def format_json_ld(data):
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'
