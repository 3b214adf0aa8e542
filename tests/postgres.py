"""A real PostgreSQL server on a Unix socket, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path


def programs():
    """The folder that holds them. Debian keeps it off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


class Postgres:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._numbers = count()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")

    def _run(self, program, *args):
        command = [programs() / program, "-D", self._folder / "data", *args]
        options = {"user": self._user, "cwd": self._folder, "stdout": subprocess.DEVNULL}
        subprocess.run(command, check=True, **options)

    def start(self):
        options = f"-c listen_addresses= -k {self._folder}"
        self._run("pg_ctl", "-l", self._folder / "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def new_url(self):
        """Of an empty schema, which is far quicker to make than a database."""
        import psycopg

        url, schema = f"postgresql://test@/postgres?host={self._folder}", f"s{next(self._numbers)}"
        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{url}&options=-csearch_path%3D{schema}"


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="laidline-pg-") as folder:
        (server := Postgres(folder)).start()
        try:
            yield server
        finally:
            server.stop()
