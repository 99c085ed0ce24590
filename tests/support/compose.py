"""Runs the services of docker-compose.yml without Docker.

Each container uses the file's command, environment, volumes and health check, as resolved by Docker Compose.
Bubblewrap isolates its processes, host name and file system, and its network namespace is attached to a bridge. This
machine's programs and the repository, mounted read-only, replace the images. No writable directory is shared: each
container has its own copy of a volume.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from support.processes import ROOT, find_program, is_worker, wait_until

CONTAINER_HOME = "/home/headway"
_SUBNET_PREFIX = "10.77.0"
# Reproduces the documented behavior of the postgres image's entry point.
_POSTGRES_ENTRY_POINT = """
if [ ! -f "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" > /tmp/password
  initdb --username "$POSTGRES_USER" --pwfile /tmp/password --encoding UTF8 --no-locale
  echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
  pg_ctl --wait -o "-c listen_addresses=''" start
  createdb -U "$POSTGRES_USER" "$POSTGRES_USER"
  for file in /docker-entrypoint-initdb.d/*.sql; do psql -U "$POSTGRES_USER" -v ON_ERROR_STOP=1 -f "$file"; done
  pg_ctl --wait stop
fi
exec "$@"
"""


def run_compose_config(environment):
    """Run `docker-compose config`, which prints the resolved file as JSON, and return the completed process."""
    options = ["--env-file", os.devnull, "--profile", "gpu"]
    command = [find_program("docker-compose"), *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def _run_ip(*arguments):
    return subprocess.check_output([find_program("ip"), *arguments], text=True)


class Container:
    """One instance of a service. Set `extra_arguments`, `extra_environment` and `read_only_mounts` before `start`."""

    def __init__(self, project, name, service, address):
        self.name, self.service, self.address, self._project = name, service, address, project
        self.directory = project.directory / name
        self.log_path = self.directory / "log"
        self.extra_arguments, self.extra_environment = [], {}
        self.read_only_mounts = {}  # maps a path in the container to its source
        self._process = None
        _run_ip("netns", "add", name)
        _run_ip("link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", name)
        _run_ip("link", "set", f"to-{name}", "master", "bridge", "up")
        _run_ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            _run_ip("-n", name, "link", "set", link, "up")

    def _build_environment(self):
        server_directories = [Path(find_program(name)).resolve().parent for name in ("weed", "postgres")]
        image_environment = {
            "HOME": CONTAINER_HOME,
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join(map(str, [Path(sys.executable).parent, *server_directories, "/usr/bin"])),
            "PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("service", "workers", "search_spaces")),
        }
        return image_environment | self.service.get("environment", {}) | self.extra_environment

    def _build_mount_arguments(self):
        writable_paths, read_only_mounts = ["/tmp", CONTAINER_HOME, "/var/run/postgresql"], dict(self.read_only_mounts)
        for name in ("hosts", "passwd", "resolv.conf"):
            read_only_mounts[f"/etc/{name}"] = self._project.directory / name
        weed_path = Path(find_program("weed")).resolve()
        read_only_mounts[weed_path] = weed_path
        for volume in self.service.get("volumes", []):
            if volume["type"] == "bind":
                read_only_mounts[volume["target"]] = volume["source"]
            else:
                writable_paths.append(volume["target"])
        arguments = ["--proc", "/proc", "--dev", "/dev"]
        for path in writable_paths:
            (self.directory / path[1:]).mkdir(parents=True, exist_ok=True)
            arguments += ["--bind", self.directory / path[1:], path]
        for path in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys", sys.base_prefix, sys.prefix, ROOT):
            arguments += ["--ro-bind-try", path, path]
        for target, source in read_only_mounts.items():
            arguments += ["--ro-bind", source, target]
        return arguments

    def _wrap_in_sandbox(self, command):
        options = ["--unshare-user", "--uid", "1000", "--gid", "1000"]
        options += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", self.name, "--die-with-parent"]
        sandbox = [find_program("bwrap"), *options, *self._build_mount_arguments(), "--chdir", CONTAINER_HOME]
        return [find_program("ip"), "netns", "exec", self.name, *sandbox, *command]

    def start(self):
        is_postgres = self.service.get("image", "").startswith("postgres:")
        entry_point = ["sh", "-ec", _POSTGRES_ENTRY_POINT, "sh"] if is_postgres else []
        command = self._wrap_in_sandbox([*entry_point, *self.service["command"], *self.extra_arguments])
        with self.log_path.open("ab") as log_file:
            self._process = subprocess.Popen(command, env=self._build_environment(), stdout=log_file, stderr=log_file)

    def run_command(self, *command, **environment):
        """Run `command` with this container's network, mounts and environment, and return the completed process."""
        options = {"env": self._build_environment() | environment, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(self._wrap_in_sandbox(command), **options)

    def list_processes(self):
        return psutil.Process(self._process.pid).children(recursive=True) if self.is_running else []

    def list_workers(self):
        return list(filter(is_worker, self.list_processes()))

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def kill(self):
        """Kill the container's init process, which kills all its processes."""
        if self.is_running:
            psutil.Process(self._process.pid).children()[0].kill()
            self._process.wait()

    def is_healthy(self):
        """Run the service's health check. Fail the test if the container has exited."""
        assert self.is_running, self.log_path.read_text()[-3000:]
        if not (processes := self.list_processes()[1:]):
            return False
        nsenter = [find_program("nsenter"), "--target", str(processes[0].pid), "--net", "--mount", "--pid", "--root"]
        command = [*nsenter, *self.service["healthcheck"]["test"][1:]]
        return subprocess.run(command, env=self._build_environment(), capture_output=True).returncode == 0


class Project:
    """Containers on one bridge, indexed by name. `service_names` maps each container's name to its service."""

    def __init__(self, directory, environment, service_names):
        if set(psutil.net_if_addrs()) - {"lo"} or _run_ip("route"):
            raise RuntimeError("These tests require an empty network namespace. Run them with: make test-cluster")
        self.directory, self.environment = directory, environment
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)  # `ip` stores namespaces in /run
        _run_ip("link", "set", "lo", "up")
        _run_ip("link", "add", "bridge", "up", "type", "bridge")
        _run_ip("address", "add", f"{_SUBNET_PREFIX}.1/24", "dev", "bridge")
        services = json.loads(run_compose_config(environment).stdout)["services"]
        self.containers = {
            name: Container(self, name, services[service_name], f"{_SUBNET_PREFIX}.{host_number}")
            for host_number, (name, service_name) in enumerate(service_names.items(), 10)
        }
        host_lines = [f"{container.address} {name}\n" for name, container in self.containers.items()]
        (directory / "hosts").write_text("".join(["127.0.0.1 localhost\n", *host_lines]))
        (directory / "passwd").write_text(f"headway:x:1000:1000::{CONTAINER_HOME}:/bin/sh\n")
        (directory / "resolv.conf").write_text("")

    def __getitem__(self, name):
        return self.containers[name]

    def start_containers(self, *names):
        """Start each container once its dependencies are healthy, and wait until all are healthy."""
        pending_containers, healthy_names = [self[name] for name in names], set()

        def is_healthy(name):
            if name not in healthy_names and self[name] not in pending_containers and self[name].is_healthy():
                healthy_names.add(name)
            return name in healthy_names

        def start_ready_containers():
            for container in list(pending_containers):
                if all(map(is_healthy, container.service.get("depends_on", {}))):
                    container.start()
                    pending_containers.remove(container)
            return not pending_containers and all(map(is_healthy, names))

        wait_until(start_ready_containers, 180, interval=0.5)

    def kill_containers(self):
        for container in self.containers.values():
            container.kill()
