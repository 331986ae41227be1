"""PgBouncer on a free loopback port, with its default settings, in front of a test's PostgreSQL."""

import os

from tests.support.processes import Process, free_port, program
from tests.support.servers import PASSWORD

_CONFIG = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = {mode}
"""


class PgBouncer(Process):
    def __init__(self, folder, postgres, mode):
        self.port, self._postgres = free_port(), postgres
        (folder / "users.txt").write_text(f'"tuckerbox" "{PASSWORD}"\n')
        config = _CONFIG.format(server_port=postgres.port, port=self.port, mode=mode)
        (folder / "pgbouncer.ini").write_text(config)
        user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        command = [program("pgbouncer", "/usr/sbin"), *user, "pgbouncer.ini"]
        super().__init__(command, folder / "pgbouncer.log", cwd=folder)

    def is_ready(self):
        return "process up" in self.output()

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
