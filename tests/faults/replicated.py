"""A primary, two replicas and a Sentinel beside each, on loopback or in network namespaces."""

import subprocess
from contextlib import suppress
from pathlib import Path

import redis

from tests.support import parts
from tests.support.ports import free_port
from tests.support.waiting import until

SERVICE = "journal"
_AWAY = (redis.RedisError, OSError)


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


class Node:
    """With `apart`, it has a namespace of its own, routed through this process's. That must be a
    throwaway too, as under `unshare --map-root-user --net`."""

    def __init__(self, folder, number, apart):
        self.folder, self.host, self._enter, self._holder = folder, "127.0.0.1", [], None
        self.port, self.sentinel_port, self.link = free_port(), free_port(), f"node{number}"
        self.processes = {}
        folder.mkdir(parents=True)
        if apart:
            self._make_namespace(f"10.9.{number}")
        options = {"protocol": 2, "socket_timeout": 1, "socket_connect_timeout": 0.3, "retry": None}
        self.client = redis.Redis(self.host, self.port, **options)
        self.sentinel = redis.Redis(self.host, self.sentinel_port, **options)

    def _make_namespace(self, net):
        holding = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.host, self._enter = f"{net}.2", ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        _run(
            "ip",
            "link",
            "add",
            self.link,
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            self._holder.pid,
        )
        _run("ip", "address", "add", f"{net}.1/24", "dev", self.link)
        _run("ip", "link", "set", self.link, "up")
        self.ip("address", "add", f"{self.host}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self.ip("link", "set", device, "up")
        self.ip("route", "add", "default", "via", f"{net}.1")

    def ip(self, *words):
        _run(*self._enter, "ip", *words)

    def configure(self, primary):
        common = f"bind {self.host}\nprotected-mode no\n"
        follows = "" if primary is self else f"replicaof {primary.host} {primary.port}\n"
        (self.folder / "redis.conf").write_text(
            f'{common}port {self.port}\nlogfile redis.log\nappendonly yes\nsave ""\n{follows}'
            "stream-node-max-bytes 512\nrepl-diskless-sync-delay 0\nrepl-backlog-size 64mb\n"
            "repl-timeout 5\nrepl-ping-replica-period 1\n"
        )
        (self.folder / "sentinel.conf").write_text(
            f"{common}port {self.sentinel_port}\nlogfile sentinel.log\n"
            f"sentinel monitor {SERVICE} {primary.host} {primary.port} 2\n"
            f"sentinel down-after-milliseconds {SERVICE} 1000\n"
            f"sentinel failover-timeout {SERVICE} 3000\n"
        )

    def start(self, what="redis"):
        command = [*self._enter, parts.program("redis-server", version="8"), f"./{what}.conf"]
        command += ["--sentinel"] * (what == "sentinel")
        self.processes[what] = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL)

    def kill(self, what="redis"):
        self.processes[what].kill()
        self.processes[what].wait()

    def close(self):
        for what in self.processes:
            self.kill(what)
        if self._holder:
            self._holder.communicate()


class Replicated:
    def __init__(self, folder, *, apart=False):
        if apart:
            _run("ip", "link", "set", "lo", "up")
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        self.nodes = [Node(Path(folder, str(number)), number, apart) for number in range(3)]
        places = ",".join(f"{one.host}:{one.sentinel_port}" for one in self.nodes)
        self.url = f"redis+sentinel://{places}/{SERVICE}/0"
        for node in self.nodes:
            node.configure(self.nodes[0])
            node.start()
        until(lambda: self._in_step(self.nodes[0]), what="the replicas")
        for node in self.nodes:
            node.start("sentinel")
        self.await_whole()

    @property
    def primary(self):
        return until(self._agreed, what="most Sentinels to name one primary")

    @property
    def client(self):
        return self.primary.client

    def await_whole(self):
        """Until another failover could happen."""

        def whole():
            with suppress(*_AWAY):
                views = [one.sentinel.sentinel_master(SERVICE) for one in self.nodes]
                known = {(v["num-slaves"], v["num-other-sentinels"], v["flags"]) for v in views}
                seen = [r for one in self.nodes for r in one.sentinel.sentinel_slaves(SERVICE)]
                ready = all(one["flags"] == "slave" for one in seen)
                agreed = len({(view["ip"], view["port"]) for view in views}) == 1
                return (
                    ready and agreed and known == {(2, 2, "master")} and self._in_step(self.primary)
                )

        until(whole, 180, "the replicas and Sentinels to be back")

    def await_successor(self, old):
        until(lambda: self._agreed() not in (None, old), 180, "a failover")

    def cut_off(self, node, verb="add"):
        """From the other nodes. Workers still reach it."""
        for other in self.nodes:
            if other is not node:
                node.ip("route", verb, "blackhole", other.host)

    def kill(self):
        for node in self.nodes:
            node.close()

    def _agreed(self):
        named = []
        for node in self.nodes:
            with suppress(*_AWAY):
                view = node.sentinel.sentinel_master(SERVICE)
                named.append((view["ip"], view["port"]))
        return next((one for one in self.nodes if named.count((one.host, one.port)) > 1), None)

    @staticmethod
    def _in_step(node):
        with suppress(*_AWAY):
            info = node.client.info("replication")
            return [info.get(f"slave{n}", {}).get("state") for n in range(2)] == ["online"] * 2
