"""Runs a PostgreSQL server on a Unix socket in a temporary directory."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid

import psycopg

from support.processes import find_program, wait_until


class Postgres:
    """A context manager that initializes and starts the server, and deletes its data on exit."""

    def __enter__(self):
        self._directory = tempfile.mkdtemp(prefix="pg-", dir="/tmp")
        # PostgreSQL does not run as root, so root is mapped to another uid in a user namespace.
        is_root = os.geteuid() == 0
        self._command_prefix = [find_program("unshare"), "--map-user=1000", "--map-group=1000"] if is_root else []
        options = ["-D", f"{self._directory}/data", "-U", "headway", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([*self._command_prefix, find_program("initdb"), *options], check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options = ["-D", f"{self._directory}/data", "-k", self._directory, "-h", "", "-F", "-N", "400"]
        command = [*self._command_prefix, find_program("postgres"), *options]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: not subprocess.run([find_program("pg_isready"), "-q", "-h", self._directory]).returncode, 30)

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)  # immediate shutdown, which simulates a crash
        self._process.wait()

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"d{uuid.uuid4().hex}"
        with psycopg.connect(host=self._directory, user="headway", dbname="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://headway@/{name}?host={self._directory}"
