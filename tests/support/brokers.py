"""A real Mosquitto on loopback, and a subscriber that records what it receives."""

import getpass
import json
import os
import shutil
import signal
import subprocess

from paho.mqtt import client as paho

from tests.support.waiting import get_free_port, is_listening, wait_until

TOPIC_ROOT = "edged/test/"


class Mosquitto:
    def __init__(self, directory, *config_lines):
        self.port, self.process = get_free_port(), None
        self.config_path = directory / f"mosquitto-{self.port}.conf"
        header = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        lines = [*header, *(config_lines or ["allow_anonymous true"]), ""]
        self.config_path.write_text("\n".join(lines))

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "Mosquitto is not installed; `make test` installs it"
        command = [program, "-c", self.config_path]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            self.process.wait()


class AccessList:
    """The ACL file of a Mosquitto. A client with the username `observer` may do everything."""

    def __init__(self, directory, *rules):
        self._path = directory / "acl"
        self.config_line = f"acl_file {self._path}"
        self._write_rules(rules)

    def apply_rules(self, broker, *rules):
        """Replace the rules for anonymous clients. Mosquitto keeps its connections open."""
        self._write_rules(rules)
        broker.process.send_signal(signal.SIGHUP)

    def _write_rules(self, rules):
        lines = [f"topic {rule}" for rule in rules] + ["user observer", "topic readwrite #", ""]
        self._path.write_text("\n".join(lines))


def format_persistence_config(directory):
    """Return config lines with which Mosquitto keeps all queued messages across a restart."""
    return [
        "allow_anonymous true",
        "persistence true",
        f"persistence_location {directory}/",
        "max_queued_messages 0",
    ]


def create_certificate(directory, name, *signing_arguments):
    """Return the paths of a new certificate for 127.0.0.1 and of its key."""
    key, cert = directory / f"{name}.key", directory / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*command, *signing_arguments], check=True, capture_output=True)
    return cert, key


def _reject_constant(constant):
    raise AssertionError(f"{constant} is not valid JSON")


class Subscriber:
    def __init__(self, port, session=None, topic="#", username=None):
        """With a `session` name, the broker queues messages while this client is disconnected."""
        self.messages, self._subscription_count = [], 0
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, session, not session)
        client.username_pw_set(username)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.reconnect_delay_set(0.05, 0.05)
        client.connect("127.0.0.1", port)
        client.loop_start()
        wait_until(lambda: self._subscription_count)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def _on_subscribe(self, *_):
        self._subscription_count += 1

    def get_messages(self, topic, root=TOPIC_ROOT):
        return [message for message in list(self.messages) if message.topic == root + topic]

    def get_texts(self, topic, root=TOPIC_ROOT):
        return [message.payload.decode() for message in self.get_messages(topic, root)]

    def get_payloads(self, topic, root=TOPIC_ROOT):
        texts = self.get_texts(topic, root)
        return [json.loads(text, parse_constant=_reject_constant) for text in texts]

    def wait_for_payload(self, topic, condition=lambda payload: True):
        """Return the first JSON payload on `topic` that satisfies `condition`."""
        return wait_until(lambda: list(filter(condition, self.get_payloads(topic))))[0]

    def wait_for_status(self, topic, status, root=TOPIC_ROOT):
        wait_until(lambda: self.get_texts(topic, root)[-1:] == [status])


def read_retained(port, username=None):
    """Return the payload of each retained message, by topic."""
    with Subscriber(port, username=username) as subscriber:
        subscriber.client.publish("test/end-of-retained", qos=1)
        wait_until(lambda: subscriber.get_messages("end-of-retained", "test/"))
        return {m.topic: m.payload for m in subscriber.messages if m.retain}
