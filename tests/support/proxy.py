"""A TCP proxy on loopback that injects network faults."""

import contextlib
import random
import socket
import threading
import time
from collections import deque

_BYTES_PER_CORRUPTION = 200
_CONNECT, _PUBLISH = 1, 3  # MQTT packet types
_CONNACK_UNSUPPORTED_VERSION = b"\x20\x02\x00\x01"


class FaultInjectingProxy:
    def __init__(self, server_port):
        self.is_corrupting = False
        self._server_port, self._listener = server_port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._blackholed_sockets = [], set()
        self._random = random.Random(0)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_connections()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def blackhole_connections(self):
        """Discard all data on the open connections without closing them. New ones work."""
        self._blackholed_sockets |= set(self._sockets)

    def close_connections(self):
        while self._sockets:
            with self._sockets.pop() as endpoint, contextlib.suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self._server_port))
                except (ConnectionRefusedError, ConnectionResetError):
                    client.close()
                    continue
                self._sockets += [client, server]
                for arguments in (
                    (client, server, self._read_requests(client)),
                    (server, client, self._read_chunks(server)),
                ):
                    threading.Thread(
                        target=self._forward_chunks, args=arguments, daemon=True
                    ).start()

    def _read_requests(self, client):
        """Yield the data to forward to the server. Subclasses filter it by protocol."""
        return self._read_chunks(client)

    def _read_chunks(self, source):
        while data := bytearray(source.recv(1 << 16)):
            for _ in range(len(data) // _BYTES_PER_CORRUPTION if self.is_corrupting else 0):
                data[self._random.randrange(len(data))] ^= 0xFF
            yield data

    def _forward_chunks(self, source, target, chunks):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in chunks:
                if source not in self._blackholed_sockets:
                    target.sendall(data)
        if source not in self._blackholed_sockets:
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)


class MqttProxy(FaultInjectingProxy):
    """Gives Mosquitto behaviors of other brokers that it cannot be configured to have."""

    def __init__(self, server_port, protocol="5"):
        self.protocol = protocol  # "3.1.1" rejects MQTT 5 as an older broker does
        self.max_publish_rate = None  # per second; the excess is dropped without a PUBACK
        self.is_fatal = lambda packet: False  # a packet on which the connection is closed
        self.dropped_count = 0
        self._publish_times = deque()
        super().__init__(server_port)

    def _read_requests(self, client):
        with client.makefile("rb") as stream:
            while packet := _read_mqtt_packet(stream):
                packet_type = packet[0] >> 4
                if packet_type == _CONNECT and self.protocol != "5" and b"\4MQTT\5" in packet:
                    client.sendall(_CONNACK_UNSUPPORTED_VERSION)
                    return
                if self.is_fatal(packet):
                    return
                if packet_type == _PUBLISH and self._is_throttled():
                    self.dropped_count += 1
                else:
                    yield packet

    def _is_throttled(self):
        now, times = time.monotonic(), self._publish_times
        while times and times[0] < now - 1:
            times.popleft()
        if self.max_publish_rate is not None and len(times) >= self.max_publish_rate:
            return True
        times.append(now)
        return False


def _read_mqtt_packet(stream):
    header, length = stream.read(1), 0
    for shift in range(0, 28, 7):
        if not (byte := stream.read(1)):
            return None
        header, length = header + byte, length | (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return header + stream.read(length)
