"""A person at Claude Code's keyboard, as `drive --launcher`. It speaks the client's stream-json host protocol.

The person prompts, stops the agent's call as PERSON_DOES says, runs the shell code in BY_HAND, and prompts again.

    decline    says no at the permission prompt, which ends the turn
    redirect   works by hand while that prompt waits, and then says no and lets the turn go on
    interrupt  interrupts once the command has made the file `started`
    wait       lets the turn end, makes the file `~/turn-over`, and waits for the turn that a background task's end begins
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

DOES = os.environ["PERSON_DOES"]
MODE = "default" if DOES in ("decline", "redirect") else "bypassPermissions"
FLAGS = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose", "--permission-prompt-tool=stdio"]


class Client:
    def __init__(self, program):
        argv = [program, *FLAGS, f"--permission-mode={MODE}"]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def prompt(self, text):
        self.send({"type": "user", "message": {"role": "user", "content": text}})

    def decline(self, request):
        answer = {"behavior": "deny", "message": "No.", "interrupt": DOES == "decline"}
        self.send({"type": "control_response", "response": {"subtype": "success", "request_id": request, "response": answer}})

    def interrupt_once_started(self):
        while not Path("started").exists():
            time.sleep(0.05)
        self.send({"type": "control_request", "request_id": "stop", "request": {"subtype": "interrupt"}})

    def finish_turn(self):
        for message in map(json.loads, self.process.stdout):
            if message["type"] == "control_request":
                if DOES == "redirect":
                    work_by_hand()
                self.decline(message["request_id"])
            if message["type"] == "result":
                return
        sys.exit("the client exited in the middle of a turn")


def work_by_hand():
    subprocess.run(["sh", "-ec", os.environ["BY_HAND"]], check=True)


def main():
    client = Client(sys.argv[1])
    client.prompt("go")
    if DOES == "interrupt":
        threading.Thread(target=client.interrupt_once_started, daemon=True).start()
    client.finish_turn()
    if DOES == "wait":
        (Path.home() / "turn-over").touch()
        client.finish_turn()
    if DOES != "redirect":
        work_by_hand()
    client.prompt("go on")
    client.finish_turn()
    client.process.communicate()
    return client.process.returncode


if __name__ == "__main__":
    sys.exit(main())
