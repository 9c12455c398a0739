"""`xdsl-opt` for the FileCheck suite, forked from a process that has imported xDSL already.

Importing takes longer than most tests do. This project's own modules are not preloaded, so each
command still has to import what it needs. As a script, this file is the client.
"""

import gc
import importlib
import json
import os
import select
import socket
import sys

PRELOADED = """numpy xdsl.tools.xdsl_opt xdsl.backend.llvm.convert xdsl.interpreter
    xdsl.dialects.arith xdsl.dialects.func xdsl.dialects.gpu xdsl.dialects.llvm xdsl.dialects.math
    xdsl.dialects.memref xdsl.dialects.scf xdsl.dialects.vector""".split()
STREAMS = [0, 1, 2]


def start(address):
    """The server ends when this process and its children have."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    lifeline, held = os.pipe()
    if os.fork() == 0:
        try:
            os.close(held)
            _serve(listener, lifeline)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    listener.close()


def _serve(listener, lifeline):
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    while lifeline not in select.select([listener, lifeline], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                connection.send(b"%d" % _run(connection))
                return


def _run(connection):
    """With the client's streams, folder, variables and arguments. Gives the exit status."""
    _, descriptors, *_ = socket.recv_fds(connection, 1, len(STREAMS))
    for descriptor, stream in zip(descriptors, STREAMS, strict=True):
        os.dup2(descriptor, stream)
    folder, variables, sys.argv[1:] = json.load(connection.makefile())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    try:
        sys.modules["xdsl.tools.xdsl_opt"].main()
    except SystemExit as ending:
        return int(bool(ending.code))
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        sys.stdout.flush()
    return 0


def _ask(address, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], STREAMS)
        connection.sendall(json.dumps([os.getcwd(), dict(os.environ), arguments]).encode())  # noqa: PTH109
        connection.shutdown(socket.SHUT_WR)
        return int(connection.recv(1) or 1)  # nothing comes after a crash


if __name__ == "__main__":
    sys.exit(_ask(*sys.argv[1:]))
