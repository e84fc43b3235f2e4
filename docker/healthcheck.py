"""The image's health check: whether the registry lives. Restarting it would not mend a store that is down."""

import http.client
import os
import socket
import ssl
import sys

port = int(os.environ["WORKERWATCH_LISTEN"].rpartition(":")[2])
try:
    if os.environ.get("WORKERWATCH_TLS_CLIENT_CA"):
        # Without a client certificate, an open port is all that can be seen.
        socket.create_connection(("127.0.0.1", port), timeout=5).close()
        sys.exit()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    if os.environ.get("WORKERWATCH_TLS_CERT"):
        # The certificate does not name the loopback address, and nothing secret is sent.
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=context)
    connection.request("GET", "/-/healthy")
    sys.exit(connection.getresponse().status != 200)
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"the registry does not answer: {error}")
