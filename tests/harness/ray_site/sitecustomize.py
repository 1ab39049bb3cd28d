"""Runs first in each process of the tests' Ray cluster.

Ray has no setting for the gRPC port that a Serve replica opens on every interface.
"""

import sys

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from grpc.aio._server import Server

    add_port = Server.add_insecure_port
    Server.add_insecure_port = lambda server, at: add_port(server, at.replace("[::]", "127.0.0.1"))
