"""The container's health check: fails unless its worker is live and ready."""

import os
import sys
from http.client import HTTPConnection

for path in ("/health/live", "/health/ready"):
    connection = HTTPConnection("127.0.0.1", int(os.environ["DISHSTREAM_PORT"]), timeout=4)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
    except OSError as error:
        sys.exit(f"{path}: {error}")
    if response.status != 200:
        sys.exit(f"{path}: {response.read().decode()}")
