"""Hosts in network namespaces, joined by a bridge in one more. No route leads out of them."""

import ctypes
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

_NEW_NETWORK = 0x40000000  # CLONE_NEWNET


def _ip(*commands, within=None):
    where = ["-n", within] if within else []
    lines = "\n".join(commands)
    subprocess.run(["ip", *where, "-b", "-"], input=lines, text=True, check=True)


def _enter(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "setns")


class Loopback:
    """Every host is this one."""

    hub = "127.0.0.1"
    own_disk = None

    def address(self, host):
        return self.hub

    def prefix(self, host):
        return []

    @contextmanager
    def inside(self):
        yield


class Namespaces:
    """Each host has a disk of its own at ``own_disk``, which starts with a file ``train.tsv``."""

    hub = "10.77.0.1"

    def __init__(self, own_disk):
        self.own_disk, self._name = Path(own_disk), f"dtransx-{uuid.uuid4().hex[:6]}"

    def build(self, stack, hosts):
        self.own_disk.mkdir()
        for name in (self._name, *(f"{self._name}-{host}" for host in range(hosts))):
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
            _ip("link set lo up", within=name)
        _ip(
            "link add name hub type bridge",
            f"address add {self.hub}/24 dev hub",
            "link set dev hub up",
            within=self._name,
        )
        for host in range(hosts):
            name = f"{self._name}-{host}"
            _ip(
                f"link add port{host} type veth peer name eth0 netns {name}",
                f"link set port{host} master hub up",
                within=self._name,
            )
            _ip(f"address add {self.address(host)}/24 dev eth0", "link set eth0 up", within=name)

    def address(self, host):
        return f"10.77.0.{10 + host}"

    def prefix(self, host):
        mount = 'mount -t tmpfs own "$0" && printf "x\\tr\\ty\\n" >"$0/train.tsv" && exec "$@"'
        return ["ip", "netns", "exec", f"{self._name}-{host}", "sh", "-c", mount, self.own_disk]

    def cut_off(self, host):
        """Its packets vanish, and nobody is told."""
        _ip(f"link set port{host} nomaster", within=self._name)

    def reconnect(self, host):
        _ip(f"link set port{host} master hub", within=self._name)

    @contextmanager
    def inside(self):
        """Moves this thread to the hub, with the threads and processes that it starts."""
        with (
            Path("/proc/thread-self/ns/net").open() as home,
            Path("/run/netns", self._name).open() as hub,
        ):
            _enter(hub)
            try:
                yield
            finally:
                _enter(home)


@contextmanager
def network(own_disk, hosts=3):
    """Loopback stands in where namespaces are not permitted."""
    with ExitStack() as stack:
        found = Namespaces(own_disk) if shutil.which("ip") else Loopback()
        try:
            if found.own_disk:
                found.build(stack, hosts)
                subprocess.run([*found.prefix(0), "true"], check=True)
        except subprocess.CalledProcessError:
            found = Loopback()
        yield found
