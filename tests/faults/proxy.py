"""A loopback TCP proxy that cuts connections and loses replies."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.refusing = False
        self.struck = []  # The markers whose replies it has lost.
        self._port = port
        self._rules = []
        self._sockets = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _close(self._listener)
        self.cut()

    def cut(self):
        for one in self._sockets.copy():
            _close(one)

    def lose_reply(self, marker, *, cut):
        """The next request that holds `marker` takes effect, and its connection then goes silent,
        or is cut."""
        self._rules.append((marker.encode(), cut))

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        ends, fate = [client], []
        with suppress(OSError):
            if not self.refusing:
                ends.append(server := socket.create_connection(("127.0.0.1", self._port)))
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.update(ends)
                threading.Thread(target=self._reply, args=(*ends, fate), daemon=True).start()
                while request := client.recv(1 << 16):
                    if self._rules and not fate:
                        fate += self._take_rule(request)
                    server.sendall(request)
        for end in ends:
            _close(end)
            self._sockets.discard(end)

    def _take_rule(self, request):
        with self._lock:
            matching = [rule for rule in self._rules if rule[0] in request][:1]
            for rule in matching:
                self._rules.remove(rule)
        return matching

    def _reply(self, client, server, fate):
        with suppress(OSError):
            while reply := server.recv(1 << 16):
                if not fate:
                    client.sendall(reply)
                    continue
                marker, cut = fate[0]
                self.struck.append(marker.decode())
                if cut:
                    break
        _close(client)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
