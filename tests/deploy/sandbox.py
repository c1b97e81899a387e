"""Stands in for a container engine: hosts on a private bridge, and processes with a read-only root. Needs root."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

import processor
from tests.deploy.manifests import output_of
from tests.support import require_program, wait_until


class Network:
    """Network namespaces joined by a bridge, with no way out. They go when the tether closes."""

    def __init__(self, tether):
        self.tether = tether
        self.hosts = []
        self.hosts_file = tether.directory / "hosts"
        self.hosts_file.write_text("127.0.0.1 localhost\n")
        self._switch = self._namespace()
        _ip(self._switch, "link add name switch up type bridge")

    def add_host(self, name, *aliases):
        host = Host(self, name, f"192.0.2.{len(self.hosts) + 1}", self._namespace())
        self.hosts.append(host)
        port = f"port{len(self.hosts)}"
        _ip(self._switch, f"link add {port} up master switch type veth peer name eth0 netns {host.namespace}")
        _ip(host.namespace, f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        with self.hosts_file.open("a") as file:
            print(host.address, name, *aliases, file=file)
        return host

    def _namespace(self):
        holder = self.tether.spawn(["unshare", "--net", "sleep", "infinity"], self.tether.directory / "unshare.log")
        ours = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours, "a network namespace")
        return holder.pid


class Host:
    def __init__(self, network, name, address, namespace):
        self.name = name
        self.address = address
        self.namespace = namespace
        self.directory = network.tether.directory / name
        self.directory.mkdir()
        self.log = self.directory / "log"
        self._network = network
        self._prefix = None
        self._env = None
        self._process = None

    def start_trusted(self, command, env):
        """Starts a process that sees this machine's files, as this user."""
        self._start(self._isolate("--dev-bind", "/", "/"), command, env)

    def start_container(self, container):
        """Starts the container's command as process 1, with this Python environment in the image's place."""
        uid, gid = map(int, container.user.split(":"))
        mounts = ["--dev", "/dev", *_read_only(Path(sys.executable).parent, container.env["PATH"].split(":")[0])]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix, *processor.__path__):
            mounts += _read_only(path, path)
        for volume in container.volumes:
            source = self.directory / Path(volume).name
            source.mkdir()
            os.chown(source, uid, gid)
            mounts += ["--bind", source, volume]
        for path, content in container.files.items():
            source = self.directory / Path(path).name
            source.write_text(content)
            mounts += _read_only(source, path)
        user = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
        prefix = [*self._isolate(*mounts), "--remount-ro", "/", "--chdir", "/", *user]
        self._start(prefix, container.entrypoint + container.arguments, container.env)

    def run(self, *command, stdin=""):
        """Runs a command beside the started one, with the same user, files and variables."""
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.name} ended with code {self._process.returncode}:\n{self.log.read_text()}")
        command = [*self._prefix, *command]
        return subprocess.run(command, env=self._env, input=stdin, capture_output=True, text=True, timeout=90)

    def stop(self):
        """Sends SIGTERM to process 1, and returns the exit code."""
        [first] = psutil.Process(self._process.pid).children()
        first.terminate()
        return self._process.wait(90)

    def _isolate(self, *mounts):
        return [
            *(require_program("nsenter"), f"--target={self.namespace}", "--net", require_program("bwrap")),
            *("--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", self.name),
            *mounts,
            *("--proc", "/proc", "--ro-bind", self._network.hosts_file, "/etc/hosts"),
        ]

    def _start(self, prefix, command, env):
        self._prefix, self._env = prefix, env
        self._process = self._network.tether.spawn([*prefix, *command], self.log, env)


def _read_only(source, target):
    # Left to itself, bwrap makes the directories above a mount for root alone.
    above = [argument for parent in reversed(Path(target).parents) for argument in ("--dir", parent)]
    return [*above, "--ro-bind-try", source, target]


def _ip(namespace, *commands):
    output_of("nsenter", f"--target={namespace}", "--net", require_program("ip"), "-b", "-", input="\n".join(commands))
