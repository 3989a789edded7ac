"""The cluster as a user meets it: through kubectl and Helm."""

import json
import subprocess
import time

PATIENCE_SECONDS = 90


class CommandFailed(Exception):
    pass


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))}: {done.stderr}{done.stdout}")
    return done.stdout


def eventually(look, holds=bool, *, seconds=PATIENCE_SECONDS):
    """What `look` returns, once that satisfies `holds`."""
    deadline = time.monotonic() + seconds
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"After {seconds} s, still: {seen}"
        time.sleep(0.4)
    return seen


def headline(status):
    """The reason of the first condition."""
    return next((condition["reason"] for condition in status.get("conditions", ())), None)


class Namespace:
    def __init__(self, name):
        self.name = name

    @classmethod
    def create(cls, name):
        run("kubectl", "create", "namespace", name)
        return cls(name)

    def delete(self, *, wait=False):
        run("kubectl", "delete", "namespace", self.name, "--ignore-not-found", f"--wait={wait}", "--timeout=90s")

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def patch(self, name, **spec):
        self.kubectl("patch", name, "--type=merge", "--patch", json.dumps({"spec": spec}))

    def token(self, service_account):
        return self.kubectl("create", "token", service_account, "--audience=perdure").strip()

    def get(self, name):
        """`name` is KIND/NAME. An object that does not exist is empty."""
        return json.loads(self.kubectl("get", name, "--ignore-not-found", "--output=json") or "{}")

    def all(self, kind, *options):
        return json.loads(self.kubectl("get", kind, *options, "--output=json"))["items"]

    def status(self, name, holds=None, *, reason=None, **fields):
        """The object's status, once it has that reason and those fields, and satisfies `holds`."""

        def is_reached(status):
            has_fields = all(status.get(field) == value for field, value in fields.items())
            return has_fields and reason in (None, headline(status)) and (holds is None or holds(status))

        return eventually(lambda: self.get(name).get("status", {}), is_reached)

    def waiting_on(self, name, words):
        return self.status(name, lambda status: words in status.get("waitingOn", ""))

    def events(self, name):
        return {event["reason"]: event for event in self.all("events", f"--field-selector=involvedObject.name={name}")}
