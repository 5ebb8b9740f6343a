"""Ports for servers that must be told which one to listen on."""

import random
import socket

LOOPBACK = "127.0.0.1"
# Below those that the system hands out by itself. Between the choice of one of those and the
# server's start, any connection of another test could be given it.
PORTS = range(15_000, 30_000)


def free_ports(count):
    candidates = random.SystemRandom().sample(PORTS, 100 + count)
    return list(filter(_is_free, candidates))[:count]


def _is_free(port):
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
