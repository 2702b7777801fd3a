"""A throwaway PostgreSQL cluster on a loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path


def find_postgres():
    """The folder of its programs. Debian keeps them off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (installed[-1] if installed else None)
    return initdb and Path(initdb).resolve().parent


class Postgres:
    def __init__(self, programs, *, durable=False):
        self._programs = programs
        self._options = "" if durable else "-c fsync=off"
        self._names = (f"keelwatch_{number}" for number in count())
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="keelwatch-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run(
            "initdb", "--no-sync", "--auth=trust", "-U", "keelwatch", "-E", "UTF8", "--no-locale"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        # A zone far from UTC, to show that it shifts nothing.
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c timezone=Asia/Seoul {self._options}"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        import psycopg

        name, server = next(self._names), f"postgresql://keelwatch@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, check=True, user=self._user, cwd=self.folder, stdout=subprocess.DEVNULL
        )
